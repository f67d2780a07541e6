package brokertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
)

// await calls check until it returns nil. If Config.Patience runs out first, it fails the test with the
// last error of check.
func (c *Cluster) await(what string, check func(context.Context) error) {
	c.helper()()
	c.do("wait for "+what, func(ctx context.Context) error { return c.poll(ctx, check) })
}

// poll calls check until it returns nil or ctx ends. It checks again as soon as any broker's metadata
// changes, and otherwise after a short pause.
func (c *cluster) poll(ctx context.Context, check func(context.Context) error) error {
	var lastErr error
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 10*time.Millisecond) {
		wakers := []reflect.SelectCase{recvCase(ctx.Done())}
		for _, b := range c.running() {
			wakers = append(wakers, recvCase(b.Controller().Changed()))
		}
		err := check(ctx)
		if err == nil {
			return nil
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		reflect.Select(append(wakers, recvCase(time.After(pause))))
	}
	return fmt.Errorf("after %v, %w", c.cfg.Patience, cmp.Or(lastErr, ctx.Err()))
}

func recvCase[T any](ch <-chan T) reflect.SelectCase {
	return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ch)}
}

// connectedBrokers returns the brokers that can know the cluster's present state: the controller,
// and those that run and reach both it and the store.
func (c *cluster) connectedBrokers() (controllerID brokerkit.BrokerID, connectedBrokers map[brokerkit.BrokerID]*broker.Broker, err error) {
	connectedBrokers = c.running()
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(connectedBrokers, func(id brokerkit.BrokerID, _ *broker.Broker) bool { return c.cuts[linkOf(id, Store)] })
	var latest *controller.Metadata
	for _, b := range connectedBrokers {
		if md := b.Controller().Metadata(); latest == nil || md.ControllerEpoch > latest.ControllerEpoch {
			latest = md
		}
	}
	if latest == nil {
		return 0, nil, errors.New("no broker runs and reaches the store")
	}
	controllerID = latest.Controller
	if connectedBrokers[controllerID] == nil {
		return 0, nil, fmt.Errorf("the controller is %d, which is down or cut off", controllerID)
	}
	maps.DeleteFunc(connectedBrokers, func(id brokerkit.BrokerID, _ *broker.Broker) bool { return c.cuts[linkOf(id, controllerID)] })
	for id, b := range connectedBrokers {
		if md := b.Controller().Metadata(); md.ControllerEpoch != latest.ControllerEpoch {
			return 0, nil, fmt.Errorf("broker %d still takes %d for the controller", id, md.Controller)
		}
	}
	return controllerID, connectedBrokers, nil
}

// WaitController waits until a broker that is running is the controller, and returns its id.
func (c *Cluster) WaitController() (id brokerkit.BrokerID) {
	c.helper()()
	c.await("a controller", func(context.Context) (err error) {
		id, _, err = c.connectedBrokers()
		return err
	})
	return id
}

// agreedState returns a partition's state. It fails unless every connected broker has the same state, and
// one of them is the leader.
func (c *cluster) agreedState(tp brokerkit.TopicPartition) (state brokerkit.PartitionState, err error) {
	controllerID, members, err := c.connectedBrokers()
	if err != nil {
		return state, err
	}
	state, exists := members[controllerID].Controller().Metadata().Partition(tp)
	if !exists {
		return state, errors.New("it does not exist")
	}
	for id, b := range members {
		if seen, ok := b.Controller().Metadata().Partition(tp); !ok || seen.PartitionEpoch != state.PartitionEpoch || seen.TopicID != state.TopicID {
			return state, fmt.Errorf("broker %d has yet to hear that the leader is %d and the ISR %v", id, state.Leader, state.ISR)
		}
	}
	switch {
	case state.Leader == brokerkit.NoBroker:
		err = fmt.Errorf("it has no leader, and the ISR is %v", state.ISR)
	case members[state.Leader] == nil:
		err = fmt.Errorf("the leader is %d, which is down or cut off, and the ISR is %v", state.Leader, state.ISR)
	}
	return state, err
}

// WaitLeader waits until a partition has a leader that is running and not cut off, and
// every such broker knows it. It returns the leader's id.
func (c *Cluster) WaitLeader(topic string, partition int32) (id brokerkit.BrokerID) {
	c.helper()()
	tp := brokerkit.TopicPartition{Topic: topic, Partition: partition}
	c.await("a leader of "+tp.String(), func(context.Context) error {
		state, err := c.agreedState(tp)
		id = state.Leader
		return err
	})
	return id
}

// WaitISR is [Cluster.WaitLeader], and waits too until the in-sync replicas are the
// given ones, in any order. With none given, it waits for all the partition's replicas.
func (c *Cluster) WaitISR(topic string, partition int32, ids ...brokerkit.BrokerID) {
	c.helper()()
	tp := brokerkit.TopicPartition{Topic: topic, Partition: partition}
	what := fmt.Sprint("the ISR ", ids)
	if len(ids) == 0 {
		what = "a full ISR"
	}
	c.await(what+" of "+tp.String(), func(context.Context) error {
		state, err := c.agreedState(tp)
		want := ids
		if len(ids) == 0 {
			want = state.Replicas
		}
		if err == nil && !slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(state.ISR))) {
			err = fmt.Errorf("the ISR is %v of replicas %v", state.ISR, state.Replicas)
		}
		return err
	})
}
