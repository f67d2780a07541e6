package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// retryPause is the longest wait between tries. New metadata cuts it short.
const retryPause = 100 * time.Millisecond

// A target is one partition of one topic, which a later topic of that name is not.
type target struct {
	brokerkit.TopicPartition
	id brokerkit.TopicID
}

// leaders sends requests to whichever broker leads a partition, this one included.
// It routes by the broker's own metadata, which the controller keeps current.
type leaders struct {
	broker *Broker

	mu      sync.Mutex
	clients map[brokerkit.BrokerID]leaderClient // nil once closed
}

type leaderClient struct {
	*kgo.Client
	addr string
}

func newLeaders(b *Broker) *leaders {
	return &leaders{broker: b, clients: map[brokerkit.BrokerID]leaderClient{}}
}

// request makes one try. After an error, sent says whether req may have arrived.
func (l *leaders) request(ctx context.Context, to target, req kmsg.Request) (resp kmsg.Response, sent bool, err error) {
	md := l.broker.node.Metadata()
	state, ok := md.Partition(to.TopicPartition)
	if !ok || state.TopicID != to.id {
		return nil, false, controller.ErrUnknownTopic
	}
	leader, err := md.Leader(to.TopicPartition)
	if err != nil {
		return nil, false, err
	}
	client, err := l.clientOf(leader)
	if err != nil {
		return nil, false, err
	}
	if leader.ID != l.broker.cfg.ID {
		// A leader that is cut off answers nothing, so stop waiting once it is declared dead.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		go l.cancelOnDeath(ctx, cancel, leader.ID)
	}
	resp, err = client.SeedBrokers()[0].Request(ctx, req)
	failed, ok := errors.AsType[*net.OpError](err)
	return resp, !ok || failed.Op != "dial", err
}

func (l *leaders) cancelOnDeath(ctx context.Context, cancel context.CancelFunc, id brokerkit.BrokerID) {
	defer cancel()
	_, _ = l.broker.node.Await(ctx, func(md *controller.Metadata) bool { // an error ends the request too
		_, live := md.Broker(id)
		return !live
	})
}

func (l *leaders) clientOf(b controller.Broker) (*kgo.Client, error) {
	l.mu.Lock()
	old, ok := l.clients[b.ID]
	switch {
	case l.clients == nil:
		l.mu.Unlock()
		return nil, ErrClosed
	case ok && old.addr == b.Addr:
		l.mu.Unlock()
		return old.Client, nil
	}
	client, err := l.broker.Client(kgo.SeedBrokers(b.Addr), kgo.ClientID(ClientID), kgo.DisableClientMetrics(), kgo.BrokerMaxReadBytes(1<<30))
	if err == nil {
		l.clients[b.ID] = leaderClient{client, b.Addr}
	}
	l.mu.Unlock()
	if ok && err == nil {
		old.Close()
	}
	return client, err
}

func (l *leaders) close() {
	l.mu.Lock()
	clients := l.clients
	l.clients = nil
	l.mu.Unlock()
	for _, c := range clients {
		c.Close()
	}
}

// retry calls try until it reports an end, or the topic is gone, or ctx ends.
func (l *leaders) retry(ctx context.Context, try func() (again bool, err error)) error {
	var last error // of a try that ctx did not cut short
	for ctx.Err() == nil {
		changed := l.broker.node.Changed()
		again, err := try()
		if !again || errors.Is(err, controller.ErrUnknownTopic) {
			return err
		}
		if !errors.Is(err, ctx.Err()) {
			last = err
		}
		_ = pause(ctx, changed) // which the loop's condition repeats
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w, after: %w", context.Cause(ctx), last)
}

func pause(ctx context.Context, changed <-chan struct{}) error {
	select {
	case <-changed:
	case <-time.After(retryPause):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
