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

// fenceWatchDelay is how long a request may take before it is worth a goroutine to watch its broker.
const fenceWatchDelay = 20 * time.Millisecond

// A topicIDPartition names a partition together with its topic's id. It does not match a topic that is
// later created under the same name.
type topicIDPartition struct {
	brokerkit.TopicPartition
	id brokerkit.TopicID
}

// A leaderRouter sends requests to whichever broker leads a partition, this one included. It routes by the
// broker's own metadata, which the controller keeps current, and has one franz-go client for each leader.
type leaderRouter struct {
	broker *Broker
	// waits, unless nil, is told the result of each request.
	waits *waitReport

	mu      sync.Mutex
	clients map[brokerkit.BrokerID]leaderClient // nil once closed
}

type leaderClient struct {
	*kgo.Client
	addr string
}

func newLeaderRouter(b *Broker) *leaderRouter {
	return &leaderRouter{broker: b, clients: map[brokerkit.BrokerID]leaderClient{}}
}

// request sends req to the partition's leader once.
func (l *leaderRouter) request(ctx context.Context, to topicIDPartition, req kmsg.Request) (kmsg.Response, error) {
	leader, err := l.leaderOf(to)
	if err != nil {
		return nil, err
	}
	resp, _, err := l.requestBroker(ctx, leader, req)
	return resp, err
}

// leaderOf returns a partition's leader, or [controller.ErrUnknownTopic] if its topic is gone.
func (l *leaderRouter) leaderOf(to topicIDPartition) (controller.Broker, error) {
	md := l.broker.node.Metadata()
	state, ok := md.Partition(to.TopicPartition)
	if !ok || state.TopicID != to.id {
		return controller.Broker{}, controller.ErrUnknownTopic
	}
	return md.Leader(to.TopicPartition)
}

// requestBroker is request for a leader, or a coordinator, that the caller has found. After an error,
// sent says whether req may have arrived.
func (l *leaderRouter) requestBroker(ctx context.Context, leader controller.Broker, req kmsg.Request) (resp kmsg.Response, sent bool, err error) {
	client, err := l.clientOf(leader)
	if err != nil {
		return nil, false, err
	}
	if leader.ID != l.broker.cfg.ID {
		// A leader that is cut off answers nothing, so stop waiting once it is declared dead.
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		watch := time.AfterFunc(fenceWatchDelay, func() { l.cancelWhenFenced(ctx, cancel, leader.ID) })
		defer watch.Stop()
	}
	resp, err = client.SeedBrokers()[0].Request(ctx, req)
	if l.waits != nil {
		l.waits.requested(leader, err)
	}
	failed, ok := errors.AsType[*net.OpError](err)
	return resp, !ok || failed.Op != "dial", err
}

// cancelWhenFenced calls cancel once the metadata no longer lists the broker as live, or ctx ends.
func (l *leaderRouter) cancelWhenFenced(ctx context.Context, cancel context.CancelFunc, id brokerkit.BrokerID) {
	defer cancel()
	_, _ = l.broker.node.Await(ctx, func(md *controller.Metadata) bool { // an error ends the request too
		_, live := md.Broker(id)
		return !live
	})
}

// clientOf returns the client for a broker. It replaces the client if the broker's address has changed.
func (l *leaderRouter) clientOf(b controller.Broker) (*kgo.Client, error) {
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

func (l *leaderRouter) close() {
	l.mu.Lock()
	clients := l.clients
	l.clients = nil
	l.mu.Unlock()
	for _, c := range clients {
		c.Close()
	}
}

// retry calls try until that returns false for again, or the topic is gone, or ctx ends.
func (l *leaderRouter) retry(ctx context.Context, try func() (again bool, err error)) error {
	var last error // the error of the latest try that ctx did not cut short
	for ctx.Err() == nil {
		changed := l.broker.node.Changed()
		again, err := try()
		if !again || errors.Is(err, controller.ErrUnknownTopic) {
			return err
		}
		if !errors.Is(err, ctx.Err()) {
			last = err
		}
		awaitRetry(ctx, changed)
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w, after: %w", context.Cause(ctx), last)
}

// awaitRetry waits for retryPause, or less if the metadata changes or ctx ends.
func awaitRetry(ctx context.Context, changed <-chan struct{}) {
	select {
	case <-changed:
	case <-time.After(retryPause):
	case <-ctx.Done():
	}
}
