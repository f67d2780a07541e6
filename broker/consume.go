package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Consumer groups in plain Go
//
// A call of [Broker.Consume] is a member of a Kafka group, under the classic protocol. Every format has
// that protocol, a group of either protocol admits it, and it lets a member choose a short session.
//
//   - franz-go keeps the membership, and nothing else (consume_member.go). Its heartbeats never wait for
//     a handler.
//   - Each assigned partition has a goroutine, which reads it as [Broker.Follow] does and calls the handler
//     (consume_partition.go). It fetches only when it has handled the last fetch, so a slow partition
//     neither holds up the others nor fills memory.
//   - The partitions share their requests to each leader (consume_fetch.go).
//   - One goroutine commits how far the partitions have been handled (consume_commit.go).
//   - A transaction can take over the commit of one message (consume_transact.go).

const defaultSessionTimeout = 6 * time.Second

// ErrRecordsLost means that a group cannot go on from its offset in a partition. Retention has deleted
// records that it had yet to handle, or the offset is past the partition's end.
var ErrRecordsLost = errors.New("the partition no longer has the group's offset")

// Consumer describes a member of a consumer group, for [Broker.Consume]. Group and Topics are required.
type Consumer struct {
	Group string
	// Topics need not exist yet. Consume does not create them.
	Topics []string
	// SessionTimeout is how long the group waits for a member that has died before it gives the partitions
	// to others. Zero selects 6 seconds, or the nearest that group.min.session.timeout.ms and
	// group.max.session.timeout.ms allow. It does not limit the handler.
	SessionTimeout time.Duration
	// SkipLost has Consume log an [ErrRecordsLost] and go on from the earliest record, instead
	// of returning it.
	SkipLost bool
}

// Consume joins a consumer group, and calls handle for each record of the partitions that the group
// assigns to it. The calls for one partition are in order and one at a time. Those for different partitions
// are concurrent. A new group starts at the earliest record, and only committed records are read.
//
// Once handle has returned nil for a record, its offset is committed in the background. So every record is
// handled at least once; see [Tx.CommitMessage] for exactly once. If handle fails or panics, that is logged
// and it gets the same record again after a pause, while the other partitions go on. Its context ends
// when Consume is ending or the partition is lost.
//
// Consume carries on through failovers. It commits, leaves the group and waits for the handlers before it
// returns, always with an error: that of ctx, [ErrClosed], a handler's that matches [ErrStop],
// [ErrRecordsLost], or the group's refusal of the member. If it has to wait, as for a topic, a leader or more
// brokers, it logs a warning, and adds the cause to the error of ctx.
func (b *Broker) Consume(ctx context.Context, c Consumer, handle Handler) error {
	return fmt.Errorf("broker: consume in group %.255q: %w", c.Group, b.consume(ctx, c, handle))
}

// A consumer is one call of [Broker.Consume]. It is one [groupMember] at a time.
type consumer struct {
	Consumer
	broker  *Broker
	handler Handler
	logger  *slog.Logger
	waits   *waitReport
	// stop ends the call, with its argument as the error.
	stop context.CancelCauseFunc

	workers sync.WaitGroup
	mu      sync.Mutex
	// lastWorkers has, for each partition, a channel that is closed when its latest goroutine has ended.
	lastWorkers map[brokerkit.TopicPartition]chan struct{}
}

func (b *Broker) consume(caller context.Context, cfg Consumer, handle Handler) error {
	cfg, err := cfg.withDefaults(settings.ForBroker(b.cfg.Settings))
	if err != nil {
		return err
	}
	if handle == nil {
		return errors.New("the handler is nil")
	}
	ctx, left := b.consumers.add(caller)
	c := &consumer{
		Consumer: cfg, broker: b, handler: handle, logger: b.cfg.Logger.With("group", cfg.Group),
		lastWorkers: map[brokerkit.TopicPartition]chan struct{}{},
	}
	ctx, c.stop = context.WithCancelCause(ctx)
	events := burst.New(b.cfg.Logger)
	defer events.Close()
	c.waits = newWaitReport(ctx, cfg.Group, events)
	c.workers.Go(func() { c.waits.watchCluster(b, cfg.Topics, c.findCoordinator) })
	for ctx.Err() == nil {
		c.runMember(ctx)
	}
	left()
	c.workers.Wait()
	return c.waits.explain(caller)
}

func (c *consumer) findCoordinator(ctx context.Context) error {
	_, err := c.broker.groups.Find(ctx, c.Group)
	return err
}

// withDefaults checks c, and returns a copy that shares no memory with it.
func (c Consumer) withDefaults(limits settings.Broker) (Consumer, error) {
	if strings.TrimSpace(c.Group) == "" {
		return c, fmt.Errorf("%w: Consumer.Group is empty", coordinator.ErrInvalidGroupID)
	}
	if len(c.Group) > math.MaxInt16 {
		return c, fmt.Errorf("%w: Consumer.Group has over %d bytes", coordinator.ErrInvalidGroupID, math.MaxInt16)
	}
	if len(c.Topics) == 0 {
		return c, errors.New("Consumer.Topics is empty")
	}
	for _, topic := range c.Topics {
		if err := topicname.Check(topic); err != nil {
			return c, fmt.Errorf("Consumer.Topics: %w", err)
		}
	}
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	shortest, longest := max(limits.GroupMinSessionTimeout, minSessionTimeout), limits.GroupMaxSessionTimeout
	if c.SessionTimeout == 0 {
		c.SessionTimeout = min(max(defaultSessionTimeout, shortest), longest)
	}
	if c.SessionTimeout < shortest || c.SessionTimeout > longest {
		return c, fmt.Errorf("%w: Consumer.SessionTimeout is %v, and must be from %v to %v: see group.min.session.timeout.ms and group.max.session.timeout.ms",
			coordinator.ErrInvalidSessionTimeout, c.SessionTimeout, shortest, longest)
	}
	return c, nil
}

// startWorker runs work on a goroutine, once the partition's previous one has ended. That may still be in
// a handler, if the partition was lost and has come back.
func (c *consumer) startWorker(tp brokerkit.TopicPartition, work func()) (done <-chan struct{}) {
	ended := make(chan struct{})
	c.mu.Lock()
	previous := c.lastWorkers[tp]
	c.lastWorkers[tp] = ended
	c.mu.Unlock()
	c.workers.Go(func() {
		defer close(ended)
		if previous != nil {
			<-previous
		}
		work()
	})
	return ended
}
