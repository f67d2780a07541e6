package groups

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// shortSessions lets members be given up for dead soon.
var shortSessions = map[string]string{"group.min.session.timeout.ms": "100"}

// A member is a quick franz-go consumer that says what it owns, and can be killed.
type member struct {
	consumer
	*kgo.Client

	mu      sync.Mutex
	owned   map[string]bool // as "topic/partition"
	revoked []string
	history []share
	errs    []error // that ended a session
	conns   []net.Conn
	dead    bool
}

// A share is what a member owned in one generation.
type share struct {
	member     string
	generation int32
	partitions []string
}

func (s *scene) join(group string, opts ...kgo.Opt) *member {
	s.t.Helper()
	const tick = 100 * time.Millisecond
	m := &member{owned: map[string]bool{}}
	cl, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(s.Addr), kgo.Dialer(m.dial), kgo.WithHooks(m), kgo.ConsumerGroup(group),
		kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.givenUp), kgo.OnPartitionsLost(m.givenUp),
		kgo.HeartbeatInterval(tick), kgo.AutoCommitInterval(tick), kgo.FetchMaxWait(tick),
		kgo.MetadataMinAge(tick), kgo.MetadataMaxAge(2 * tick), kgo.RetryBackoffFn(func(int) time.Duration { return tick }),
	}, opts...)...)
	require.NoError(s.t, err)
	m.Client, m.consumer = cl, startLoop(s.t, pollFranz(cl), cl.Close)
	s.t.Cleanup(m.kill)
	return m
}

func (m *member) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dead {
		return nil, errors.New("this member has been killed")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err == nil {
		m.conns = append(m.conns, conn)
	}
	return conn, err
}

// kill ends the member without a word to the broker.
func (m *member) kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead = true
	for _, conn := range m.conns {
		conn.Close()
	}
	m.stop()
}

func flatten(partitions map[string][]int32) (names []string) {
	for topic, list := range partitions {
		for _, p := range list {
			names = append(names, fmt.Sprintf("%s/%d", topic, p))
		}
	}
	return names
}

// assigned is called after every sync, with what it added.
func (m *member) assigned(_ context.Context, cl *kgo.Client, added map[string][]int32) {
	id, generation := cl.GroupMetadata()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range flatten(added) {
		m.owned[p] = true
	}
	now := share{member: id, generation: generation}
	for p := range m.owned {
		now.partitions = append(now.partitions, p)
	}
	slices.Sort(now.partitions)
	m.history = append(m.history, now)
}

func (m *member) givenUp(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range flatten(partitions) {
		delete(m.owned, p)
		m.revoked = append(m.revoked, p)
	}
}

func (m *member) OnGroupManageError(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.errs = append(m.errs, err)
}

// locked returns a copy of one of a member's lists.
func locked[T any](m *member, list *[]T) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(*list)
}

// awaitShares waits until the members own that many partitions each, in one generation.
func (s *scene) awaitShares(each int, members ...*member) (shares []share) {
	s.t.Helper()
	s.await(func() error {
		shares = nil
		for _, m := range members {
			history := locked(m, &m.history)
			if len(history) == 0 {
				return errors.New("a member has never synced")
			}
			last := history[len(history)-1]
			if shares = append(shares, last); len(last.partitions) != each || last.generation != shares[0].generation {
				return fmt.Errorf("the shares are %v", shares)
			}
		}
		return nil
	})
	return shares
}
