package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// workRequestTimeout is above the time for which a broker holds a worker's request.
	workRequestTimeout = 10 * time.Second
	// queueLeaveTimeout is short, since a member that fails to leave holds nothing.
	queueLeaveTimeout = time.Second
)

// A queueMember keeps a worker in its share group. That has the coordinator create the group's state in
// each partition, shows the worker to Kafka's tools, and keeps the group from being reset or deleted.
type queueMember struct {
	worker *worker
	router *leaderRouter
	id     string
	epoch  int32
	// joined is closed once the group has first taken the member.
	joined  chan struct{}
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func joinQueue(w *worker) *queueMember {
	m := &queueMember{worker: w, router: newLeaderRouter(w.broker), id: rand.Text(), epoch: coordinator.JoinEpoch, joined: make(chan struct{})}
	var ctx context.Context
	ctx, m.cancel = context.WithCancel(w.broker.ctx)
	m.running.Go(func() { m.run(ctx) })
	return m
}

func (m *queueMember) run(ctx context.Context) {
	admitted := m.worker.waits.begin("the group's coordinator has yet to answer")
	defer admitted()
	markJoined := sync.OnceFunc(func() { close(m.joined) })
	for ctx.Err() == nil {
		changed := m.worker.broker.node.Changed()
		interval, err := m.heartbeat(ctx)
		code, answered := errors.AsType[*kerr.Error](err)
		switch {
		case err == nil:
			m.worker.waits.tried("group", nil)
			admitted()
			markJoined()
			syncx.Sleep(ctx, interval)
		case !answered || code.Retriable:
			m.worker.waits.tried("group", fmt.Errorf("reach the group's coordinator: %w", err))
			awaitRetry(ctx, changed)
		case m.epoch != coordinator.JoinEpoch:
			m.epoch = coordinator.JoinEpoch
		default:
			m.worker.fail(fmt.Errorf("join the share group: %w", err))
			return
		}
	}
}

// heartbeat sends one, and returns when the next is due.
func (m *queueMember) heartbeat(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, workRequestTimeout)
	defer cancel()
	q := m.worker.queue
	host, err := m.worker.broker.groups.Find(ctx, q.Group)
	if err != nil {
		return 0, err
	}
	answer, _, err := m.router.requestBroker(ctx, host, &kmsg.ShareGroupHeartbeatRequest{
		GroupID: q.Group, MemberID: m.id, MemberEpoch: m.epoch, SubscribedTopicNames: []string{q.Topic},
	})
	if err != nil {
		return 0, err
	}
	resp := answer.(*kmsg.ShareGroupHeartbeatResponse)
	if err := shareError(resp.ErrorCode, resp.ErrorMessage); err != nil {
		return 0, err
	}
	m.epoch = resp.MemberEpoch
	return time.Duration(resp.HeartbeatIntervalMillis) * time.Millisecond, nil
}

func (m *queueMember) leave() {
	m.cancel()
	m.running.Wait()
	defer m.router.close()
	ctx, cancel := context.WithTimeout(m.worker.broker.ctx, queueLeaveTimeout)
	defer cancel()
	m.epoch = coordinator.LeaveEpoch
	_, _ = m.heartbeat(ctx) // otherwise its session times out
}

func shareError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%s: %w", *message, err)
	}
	return err
}
