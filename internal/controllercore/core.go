// Package controllercore makes the controller's decisions. It has no goroutine,
// clock, lock or I/O, so the same code runs in a broker and in the simulator.
//
// A [Core] lasts one term. [Load] builds it from the store's keys. Each event
// then changes its state at once, and [Core.Flush] returns what the events so
// far amount to: writes for the store, and a delta for the metadata stream.
// Nothing that an event returned may be told to anyone until those writes have
// succeeded. If one fails the Core is thrown away, which is why it needs no undo,
// and the writes are ordered so that every prefix of them can be loaded.
//
// A [Stream] serves the deltas to each broker's [Follower].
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
	// TermID is drawn at random. Zero selects the time at which the term begins.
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
	cfg    Config
	static settings.Broker
	log    *slog.Logger

	brokers  map[brokerkit.BrokerID]*broker
	settings map[brokerkit.BrokerID]map[string]string
	topics   map[string]*topic
	byID     map[brokerkit.TopicID]*topic
	// folded finds a topic by its name with each '.' made '_'.
	folded map[string]*topic
	// graves holds, by key, the replicas of deleted topics that are yet to be removed.
	graves         map[string]*grave
	acls           map[string]brokerkit.ACL // by key
	credentials    map[string]*Credential   // by key
	nextProducerID int64

	// These follow from the above, and are kept by apply.
	partitions int
	load       map[brokerkit.BrokerID]load
	removals   map[brokerkit.BrokerID]map[brokerkit.Removal]bool

	// seen holds the keys that people may write, as last read or written.
	seen map[string][]byte
	// moves holds what /admin/reassign_partitions asks for and is still under way.
	moves []Reassignment

	// graceUntil, unless zero, is when absent brokers are taken for dead.
	graceUntil time.Time
	// waiting holds when each leaderless partition stops waiting for reports.
	// None is earlier than nextWait.
	waiting       map[*partition]time.Time
	nextWait      time.Time
	nextRebalance time.Time

	// restore is nil unless a restored store awaits confirmation.
	restore *restoreRecord
	// unassigned holds, by topic name and id, the logs that only the disks know.
	// reportedLogs holds the brokers that have listed theirs in this term.
	unassigned   map[string]map[brokerkit.TopicID]holders
	reportedLogs map[brokerkit.BrokerID]bool

	began    time.Time
	position Position
	stamp    Stamp
	history  termHistory
	dirty    dirty
}

// Deadline returns when [Core.Tick] next has work to do.
func (c *Core) Deadline() (time.Time, bool) {
	next := earlier(c.graceUntil, earlier(c.nextWait, c.nextRebalance))
	return next, !next.IsZero()
}

// Tick does whatever has fallen due.
func (c *Core) Tick(now time.Time) {
	c.stamp.Time = now.UnixMilli()
	if due(now, c.graceUntil) {
		c.endGrace(now)
	}
	if due(now, c.nextWait) {
		c.nextWait = time.Time{}
		for p, until := range c.waiting {
			if due(now, until) {
				c.settle(now, p, waitEnded)
			} else {
				c.nextWait = earlier(c.nextWait, until)
			}
		}
	}
	if due(now, c.nextRebalance) {
		c.nextRebalance = now.Add(c.static.LeaderCheckInterval)
		for p := range c.allPartitions {
			_ = c.electPreferred(now, p, preferredDue) // most need none
		}
	}
}

// allPartitions yields in no order, so the caller treats each on its own.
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
