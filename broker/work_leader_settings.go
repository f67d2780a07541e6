package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

var errSettingsNotArrived = errors.New("the leader has yet to hear of the group's settings")

// awaitSettingsAt returns once a broker has the group's settings. No fetch may come before that: it would
// start the group at the end of each partition, as Kafka's default does, and skip the jobs that are there.
func (w *worker) awaitSettingsAt(ctx context.Context, id brokerkit.BrokerID) error {
	if id == w.broker.cfg.ID {
		return nil
	}
	router := newLeaderRouter(w.broker)
	defer router.close()
	pause := syncx.Backoff{Min: firstJobPause, Max: retryPause}
	for {
		err := w.checkSettingsAt(ctx, router, id)
		if !errors.Is(err, errSettingsNotArrived) || !pause.Wait(ctx, nil) {
			return err
		}
	}
}

// checkSettingsAt compares only names, since a worker sets none that the group already has.
func (w *worker) checkSettingsAt(ctx context.Context, router *leaderRouter, id brokerkit.BrokerID) error {
	md := w.broker.node.Metadata()
	leader, live := md.Broker(id)
	if !live {
		return fmt.Errorf("%w: broker %d is down", controller.ErrNoLeader, id)
	}
	answer, _, err := router.requestBroker(ctx, leader, &kmsg.DescribeConfigsRequest{
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.queue.Group}},
	})
	if err != nil {
		return err
	}
	group := answer.(*kmsg.DescribeConfigsResponse).Resources[0]
	if err := shareError(group.ErrorCode, group.ErrorMessage); err != nil {
		return err
	}
	overrides := md.GroupSettings(w.queue.Group)
	lacks := func(c kmsg.DescribeConfigsResponseResourceConfig) bool {
		_, set := overrides[c.Name]
		return set && c.Source != kmsg.ConfigSourceGroupConfig
	}
	if slices.ContainsFunc(group.Configs, lacks) {
		return errSettingsNotArrived
	}
	return nil
}
