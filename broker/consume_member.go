package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

const (
	// minSessionTimeout is the shortest that franz-go takes.
	minSessionTimeout = 100 * time.Millisecond
	// maxHeartbeatInterval is how late a member may hear of a rebalance.
	maxHeartbeatInterval = 500 * time.Millisecond
	// metadataMaxAge is how late it may hear of new partitions, if it first asked a broker that had yet to.
	metadataMaxAge = 5 * time.Second

	// When a partition is revoked, its handler has revokeGrace before its context ends, and then
	// maxHandlerWait to return. With maxFinalCommitWait they must stay below rebalanceTimeout.
	revokeGrace      = 5 * time.Second
	maxHandlerWait   = 30 * time.Second
	rebalanceTimeout = time.Minute
)

// A groupMember is a consumer's time in its group with one franz-go client.
type groupMember struct {
	*consumer
	// router carries the member's commits, and its reads of offsets.
	router  *leaderRouter
	fetcher *sharedFetcher
	// ctx ends when the member begins to leave. If the consumer has not been stopped, a new member follows.
	ctx    context.Context
	rejoin context.CancelFunc
	// joined is called once the group has taken the member.
	joined func()

	// commitTurn is held from the choice of a commit's offsets until its answer.
	commitTurn chan struct{}
	// progressed is signalled when there is something to commit.
	progressed chan struct{}

	// mu guards the rest, and the progress of the partitions.
	mu sync.Mutex
	// who is a membership under which every partition in owned belongs to this member. So whatever is
	// committed for one of them under who is refused if it has since gone to another.
	who   coordinator.Membership
	owned map[brokerkit.TopicPartition]*ownedPartition
	// commitInDoubt is set once a commit has had no answer, and so may still be on its way.
	commitInDoubt bool
}

// runMember joins the group, and returns once it has left it again.
func (c *consumer) runMember(ctx context.Context) {
	m := &groupMember{
		consumer: c, router: newLeaderRouter(c.broker), owned: map[brokerkit.TopicPartition]*ownedPartition{},
		commitTurn: make(chan struct{}, 1), progressed: make(chan struct{}, 1),
	}
	defer m.router.close()
	m.ctx, m.rejoin = context.WithCancel(ctx)
	defer m.rejoin()
	m.fetcher = newSharedFetcher(c.broker.ctx, c.broker)
	defer m.fetcher.close()
	m.router.waits = c.waits
	m.fetcher.backlog.waits = c.waits
	m.fetcher.poll.waits = c.waits
	m.joined = c.waits.begin("the group has yet to admit the member: it is rebalancing, or its coordinator cannot be reached or cannot write")
	defer m.joined()
	m.removeEarlierRuns()

	// The client outlives ctx, so that it keeps the membership until the last commit.
	clientCtx, stopClient := context.WithCancel(c.broker.ctx)
	defer stopClient()
	client, err := kgo.NewClient(m.clientOptions(clientCtx)...)
	if err != nil {
		c.stop(err)
		return
	}
	var background sync.WaitGroup
	background.Go(func() { m.commitProgress(clientCtx) })
	background.Go(func() { m.watchTopics(client) })
	m.watchErrors(client)

	m.mu.Lock()
	owned := slices.Collect(maps.Values(m.owned))
	m.mu.Unlock()
	m.release(owned)
	// franz-go would not leave before a join in progress had ended, which can take until the rebalance timeout.
	stopClient()
	client.Close()
	background.Wait()
	if id, _ := client.GroupMetadata(); id != "" {
		m.leave(id)
	}
}

func (m *groupMember) clientOptions(ctx context.Context) []kgo.Opt {
	// A coordinator that has gone silent must be given up in time to reach the next within the session.
	patience := max(m.SessionTimeout/3, time.Second)
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return m.broker.Dial(ctx, network, addr)
	}
	return []kgo.Opt{
		kgo.WithContext(ctx), kgo.SeedBrokers(m.broker.addr), kgo.Dialer(dial), kgo.DisableClientMetrics(),
		kgo.ClientID(m.clientIDPrefix() + m.broker.consumers.runID),
		kgo.RequestTimeoutOverhead(min(patience, rebalanceTimeout)), kgo.RetryBackoffFn(memberBackoff),
		kgo.MetadataMinAge(maxHeartbeatInterval), kgo.MetadataMaxAge(metadataMaxAge),

		kgo.ConsumerGroup(m.Group), kgo.ConsumeTopics(m.Topics...), kgo.DisableAutoCommit(),
		// The eager strategies are for a group that is shared with clients which know no other.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer(), kgo.RoundRobinBalancer(), kgo.StickyBalancer()),
		kgo.SessionTimeout(m.SessionTimeout), kgo.RebalanceTimeout(rebalanceTimeout),
		kgo.HeartbeatInterval(min(m.SessionTimeout/6, maxHeartbeatInterval)),
		kgo.OnPartitionsAssigned(m.onAssigned), kgo.OnPartitionsRevoked(m.onRevoked), kgo.OnPartitionsLost(m.onLost),
		// With no offsets to start from, the client fetches nothing.
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{}, nil
		}),
	}
}

// memberBackoff is the client's pause after so many failures in a row.
func memberBackoff(failures int) time.Duration {
	return min(time.Duration(failures)*retryPause/2, maxHeartbeatInterval)
}

// onAssigned is called in each generation with the partitions that are new, after onRevoked for those
// that have gone.
func (m *groupMember) onAssigned(_ context.Context, client *kgo.Client, added map[string][]int32) {
	m.joined()
	m.waits.tried("group", nil)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.who = m.membershipOf(client)
	if m.ctx.Err() != nil {
		return
	}
	count := len(m.owned)
	for _, partitions := range added {
		count += len(partitions)
	}
	for tp := range topicPartitions(added) {
		if m.owned[tp] == nil {
			m.owned[tp] = m.startPartition(tp, count)
		}
	}
}

// onRevoked returns once the partitions may go to another member.
func (m *groupMember) onRevoked(_ context.Context, client *kgo.Client, revoked map[string][]int32) {
	m.mu.Lock()
	partitions := m.ownedAmongLocked(revoked)
	// Under a cooperative strategy, the partitions are nobody else's in the generation that revokes them.
	// But a group that has just changed to an eager one has given them away already. It revokes them all.
	who := m.membershipOf(client)
	if who != m.who && len(partitions) == len(m.owned) {
		m.dropLocked(partitions)
		partitions = nil
	}
	m.who = who
	m.mu.Unlock()
	m.release(partitions)
}

func (m *groupMember) onLost(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropLocked(m.ownedAmongLocked(lost))
}

func (m *groupMember) membershipOf(client *kgo.Client) coordinator.Membership {
	id, generation := client.GroupMetadata()
	return coordinator.Membership{Group: m.Group, MemberID: id, Generation: generation}
}

func topicPartitions(byTopic map[string][]int32) iter.Seq[brokerkit.TopicPartition] {
	return func(yield func(brokerkit.TopicPartition) bool) {
		for topic, partitions := range byTopic {
			for _, partition := range partitions {
				if !yield(brokerkit.TopicPartition{Topic: topic, Partition: partition}) {
					return
				}
			}
		}
	}
}

func (m *groupMember) ownedAmongLocked(byTopic map[string][]int32) (partitions []*ownedPartition) {
	for tp := range topicPartitions(byTopic) {
		if p := m.owned[tp]; p != nil {
			partitions = append(partitions, p)
		}
	}
	return partitions
}

// release lets the partitions finish the messages in hand, commits, and gives them up.
func (m *groupMember) release(partitions []*ownedPartition) {
	if len(partitions) == 0 {
		return
	}
	for _, p := range partitions {
		p.stopReading()
	}
	m.awaitWorkers(partitions, revokeGrace)
	for _, p := range partitions {
		p.stopHandler()
	}
	m.awaitWorkers(partitions, maxHandlerWait)
	m.commitFinally()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropLocked(partitions)
}

func (m *groupMember) awaitWorkers(partitions []*ownedPartition, limit time.Duration) {
	ctx, cancel := context.WithTimeout(m.broker.ctx, limit)
	defer cancel()
	for _, p := range partitions {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
	}
}

// dropLocked gives partitions up at once. Nothing more is committed for them.
func (m *groupMember) dropLocked(partitions []*ownedPartition) {
	for _, p := range partitions {
		p.stopHandler()
		if m.owned[p.TopicPartition] == p {
			delete(m.owned, p.TopicPartition)
		}
	}
}

// watchErrors takes the client's errors until the member begins to leave. The client joins again after each.
func (m *groupMember) watchErrors(client *kgo.Client) {
	var logged string
	for m.ctx.Err() == nil {
		for _, failure := range client.PollFetches(m.ctx).Errors() {
			_, ofGroup := errors.AsType[*kgo.ErrGroupSession](failure.Err)
			if !ofGroup || m.ctx.Err() != nil {
				continue
			}
			m.waits.tried("group", failure.Err)
			if refusal := joinRefusal(failure.Err); refusal != nil {
				m.stop(refusal)
			} else if text := failure.Err.Error(); text != logged {
				m.logger.Warn("a consumer is out of its group, and is joining again", "error", failure.Err)
				logged = text
			}
		}
	}
}

// joinRefusal returns the error with which to stop, or nil if joining again may help.
func joinRefusal(err error) error {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.InconsistentGroupProtocol, kerr.GroupIDNotFound:
		return fmt.Errorf("it is a share group, or its members are not consumers with one of Kafka's assignment strategies: %w", code)
	case kerr.InvalidGroupID, kerr.InvalidSessionTimeout, kerr.InvalidRequest, kerr.GroupMaxSizeReached, kerr.GroupAuthorizationFailed, kerr.PolicyViolation:
		return fmt.Errorf("the coordinator refuses the member: %w", code)
	}
	return nil
}

// watchTopics tells the client as soon as a topic appears or grows. The client cannot follow a topic that
// is deleted and created again, so a new member takes over then.
func (m *groupMember) watchTopics(client *kgo.Client) {
	type shape struct {
		id         brokerkit.TopicID
		partitions int
	}
	seen := map[string]shape{}
	for {
		changed := m.broker.node.Changed()
		cluster := m.broker.node.Metadata()
		for _, name := range m.Topics {
			last := seen[name]
			topic, exists := cluster.Topic(name)
			switch {
			case !exists:
			case last.partitions > 0 && last.id != topic.ID:
				m.rejoin()
			case last.partitions != len(topic.Partitions):
				client.ForceMetadataRefresh()
				seen[name] = shape{topic.ID, len(topic.Partitions)}
			}
		}
		select {
		case <-changed:
		case <-m.ctx.Done():
			return
		}
	}
}
