package wiring

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/replica"
)

// maxSharePartitions is the most that one broker has loaded.
const maxSharePartitions = 50_000

// sharePartitions holds the share partitions that this broker has loaded as their leader.
type sharePartitions struct {
	shares   *Shares
	settings settings.Groups
	events   *burst.Logger
	counters shareCounters
	// lastSession is the number of the newest session.
	lastSession atomic.Uint64
	running     sync.WaitGroup
	// copying has an element for each share partition that is reading records for its dead letters.
	copying chan struct{}

	mu      sync.Mutex
	byGroup map[string]map[share.Key]*sharePartition
	count   int
	closed  bool
}

func newSharePartitions(s *Shares) *sharePartitions {
	return &sharePartitions{
		shares:   s,
		settings: settings.ForGroups(s.cfg.Settings),
		events:   burst.New(cmp.Or(s.cfg.Logger, slog.New(slog.DiscardHandler))),
		copying:  make(chan struct{}, maxCopying),
		byGroup:  map[string]map[share.Key]*sharePartition{},
	}
}

func (all *sharePartitions) groupSettings(group string) settings.Group {
	return all.settings.Group(all.shares.cfg.Node.Metadata().GroupSettings(group))
}

// start runs a job in the background. The caller holds the lock of a partition that has not been
// dropped, so close has yet to wait.
func (all *sharePartitions) start(job func()) { all.running.Go(job) }

// loaded returns a share partition if it is loaded or loading, in an epoch that this broker leads.
func (all *sharePartitions) loaded(key share.Key) *sharePartition {
	all.mu.Lock()
	p := all.byGroup[key.Group][key]
	all.mu.Unlock()
	if p == nil || p.checkLeading() != nil {
		return nil
	}
	return p
}

// leading returns the replica of a partition and its leader epoch, if this broker leads it.
func (all *sharePartitions) leading(key share.Key) (*replica.Partition, replica.Status, error) {
	cfg := all.shares.cfg
	if err := all.shares.CheckFormat(); err != nil {
		return nil, replica.Status{}, err
	}
	topic, ok := cfg.Node.Metadata().TopicByID(key.TopicID)
	switch {
	case !ok:
		return nil, replica.Status{}, fmt.Errorf("%w: %s", controller.ErrUnknownTopicID, key.TopicID)
	case key.Partition < 0 || int(key.Partition) >= len(topic.Partitions):
		return nil, replica.Status{}, fmt.Errorf("%w: %s has no partition %d", share.ErrUnknownPartition, topic.Name, key.Partition)
	}
	name := brokerkit.TopicPartition{Topic: topic.Name, Partition: key.Partition}
	p, err := cfg.Replicas.Partition(name)
	if err != nil || p.TopicID() != key.TopicID {
		return nil, replica.Status{}, fmt.Errorf("%s: %w", name, replica.ErrNotLeader)
	}
	status := p.Status()
	if _, err = p.Earliest(status.LeaderEpoch); isEpochOver(err) {
		err = fmt.Errorf("%s: %w", name, replica.ErrNotLeader)
	}
	return p, status, err
}

// open is like loaded, but begins to load the share partition if need be.
func (all *sharePartitions) open(key share.Key) (*sharePartition, error) {
	if p := all.loaded(key); p != nil {
		return p, nil
	}
	leader, status, err := all.leading(key)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	p := &sharePartition{
		all: all, key: key, name: status.TopicPartition, replica: leader, leaderEpoch: status.LeaderEpoch,
		reading: make(chan struct{}, 1), nextAvailable: math.MaxInt64,
		used: now, probed: now, probedSession: all.lastSession.Load(),
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	if kept, err := all.add(p); kept != p {
		p.cancel(err)
		return kept, err
	}
	p.timerAt = now.Add(shareIdleTime)
	p.timer = time.AfterFunc(shareIdleTime, p.onTimer)
	all.start(p.load)
	return p, nil
}

// add returns the share partition that has p's key, which is p unless another came first.
func (all *sharePartitions) add(p *sharePartition) (*sharePartition, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	group := all.byGroup[p.key.Group]
	switch {
	case all.closed:
		return nil, replica.ErrClosed
	case group[p.key] != nil:
		return group[p.key], nil
	case all.count >= maxSharePartitions:
		return nil, fmt.Errorf("%w: this broker leads %d share partitions that are in use", share.ErrLimit, all.count)
	case group == nil:
		group = map[share.Key]*sharePartition{}
		all.byGroup[p.key.Group] = group
	}
	group[p.key] = p
	all.count++
	return p, nil
}

func (all *sharePartitions) remove(p *sharePartition) {
	all.mu.Lock()
	defer all.mu.Unlock()
	group := all.byGroup[p.key.Group]
	if group[p.key] != p {
		return
	}
	delete(group, p.key)
	all.count--
	if len(group) == 0 {
		delete(all.byGroup, p.key.Group)
	}
}

func (all *sharePartitions) ofGroup(group string) []*sharePartition {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.Collect(maps.Values(all.byGroup[group]))
}

func (all *sharePartitions) list() (partitions []*sharePartition) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, group := range all.byGroup {
		partitions = slices.AppendSeq(partitions, maps.Values(group))
	}
	return partitions
}

// close drops every share partition, and waits for their jobs.
func (all *sharePartitions) close() {
	all.mu.Lock()
	all.closed = true
	all.mu.Unlock()
	for _, p := range all.list() {
		p.drop(replica.ErrClosed)
	}
	all.running.Wait()
	all.events.Close()
}
