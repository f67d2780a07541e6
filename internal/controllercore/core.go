// Package controllercore makes the controller's decisions. It has no goroutine, clock, lock or I/O,
// so the same code runs in a broker and in the simulator.
//
// A [Core] lasts for one term: one broker's time as controller. [Load] builds it from the store's
// keys. Each event (a request, a changed key or a tick) then changes its state in memory at once.
// [Core.Flush] returns the combined effect of the events so far as a [Step]: writes for the store,
// and a delta for the metadata stream.
//
// The caller must not reveal the result of any event until those writes have succeeded. If one
// fails, the caller throws the Core away, so it needs no undo. The writes are ordered so that the
// next term can load any prefix of them.
//
// Each mechanism is explained at the top of its file:
//
//   - election.go: choosing a leader, with elr.go and log_election.go for the hard cases
//   - stream.go: the metadata stream, which a [Stream] serves to each broker's [StreamReader]
//   - storeversion.go and restore.go: detecting and recovering from a store that comes back older
//   - balancer.go and retire.go: the moves that the controller makes by itself
//   - operator_keys.go: the keys in Kafka's layout that operators may write by hand
package controllercore

import (
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// Config describes one term of one controller.
type Config struct {
	ID    brokerkit.BrokerID
	Epoch int32
	// TermID is random, and tells apart two terms with the same epoch. Zero selects the time at
	// which the term begins.
	TermID    int64
	ClusterID string
	// Format is the store's, which cannot change during a term.
	Format int
	// ELRSince is the first controller epoch from which every term has kept the ELRs up to date.
	ELRSince int32
	// Settings holds the broker settings that this controller started with.
	Settings map[string]string
	// NewTopicID is [brokerkit.NewTopicID] if nil.
	NewTopicID func() brokerkit.TopicID
	// Place is [Spread] if nil.
	Place func(PlacementRequest) ([][]brokerkit.BrokerID, error)
	// Logger discards if nil.
	Logger *slog.Logger
}

// Core is the state of the cluster as the controller has decided it.
type Core struct {
	cfg                 Config
	staticSettings      settings.Broker
	staticGroupSettings settings.Groups
	log                 *slog.Logger

	brokers  map[brokerkit.BrokerID]*broker
	settings map[brokerkit.BrokerID]map[string]string
	topics   map[string]*topic
	byID     map[brokerkit.TopicID]*topic
	// byCollisionKey finds a topic by its name with each '.' replaced by '_'.
	byCollisionKey map[string]*topic
	// pendingDeletions holds, by key, the replicas of deleted topics that brokers have yet to
	// remove.
	pendingDeletions map[string]*pendingDeletion
	acls             map[string]brokerkit.ACL                   // by key
	credentials      map[string]*Credential                     // by key
	groupSettings    map[string]map[string]string               // by group, and none is empty
	quotas           map[brokerkit.QuotaEntity]brokerkit.Quotas // none is empty
	nextProducerID   int64

	// These are derived from the above, and updated as the partitions' records change.
	partitionCount int
	brokerLoads    map[brokerkit.BrokerID]brokerLoad
	removals       map[brokerkit.BrokerID]map[brokerkit.Removal]bool
	// quotaEntitiesByUser counts the keys of quotas that name each user.
	quotaEntitiesByUser map[string]int

	// operatorKeys holds the keys that operators may write, as last read or written.
	operatorKeys map[string][]byte
	// requestedMoves holds the reassignments in /admin/reassign_partitions that are still under
	// way.
	requestedMoves []Reassignment

	// graceUntil, unless zero, is when the grace period ends, and brokers that have not registered
	// again are fenced.
	graceUntil time.Time
	// reportDeadlines holds when each leaderless partition stops waiting for its replicas' reports.
	// None is earlier than nextReportDeadline.
	reportDeadlines    map[*partition]time.Time
	nextReportDeadline time.Time
	nextLeaderCheck    time.Time

	balancer balancer

	// restore is nil unless a restored store awaits confirmation.
	restore *restoreRecord
	// unassigned holds, by topic name and id, the logs that are on disks but not in the metadata.
	// listedLogs holds the brokers that have listed theirs in this term.
	unassigned map[string]map[brokerkit.TopicID]holders
	listedLogs map[brokerkit.BrokerID]bool

	termStart time.Time
	streamEnd StreamOffset
	stamp     Stamp
	history   termHistory
	dirty     dirtyState
}

// Deadline returns when [Core.Tick] next has work to do.
func (c *Core) Deadline() (time.Time, bool) {
	next := earlier(earlier(c.graceUntil, c.nextReportDeadline), earlier(c.nextLeaderReturn(), c.balancer.nextStep))
	return next, !next.IsZero()
}

// Tick does whatever has fallen due.
func (c *Core) Tick(now time.Time) {
	c.stamp.Time = now.UnixMilli()
	if due(now, c.graceUntil) {
		c.endGrace(now)
	}
	if due(now, c.nextReportDeadline) {
		c.nextReportDeadline = time.Time{}
		for p, until := range c.reportDeadlines {
			if due(now, until) {
				c.reevaluate(now, p, waitEnded)
			} else {
				c.nextReportDeadline = earlier(c.nextReportDeadline, until)
			}
		}
	}
	c.returnLeaders(now)
	if due(now, c.balancer.nextStep) {
		c.stepBalancer(now)
	}
}

// allPartitions yields in random order. To stay deterministic, the caller must handle each
// partition independently of the others.
func (c *Core) allPartitions(yield func(*partition) bool) {
	for _, t := range c.topics {
		for _, p := range t.partitions {
			if !yield(p) {
				return
			}
		}
	}
}

func due(now, deadline time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// earlier returns the earlier of two deadlines, where zero is never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
