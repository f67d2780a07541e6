package controllercore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// A Change is an election or a change of ISR or replicas, with its cause, for logging.
type Change struct {
	Before, After brokerkit.PartitionState
	Reason        Reason
	// Broker is the broker that Reason refers to, or [brokerkit.NoBroker].
	Broker brokerkit.BrokerID
}

// Reason says why a partition changed.
type Reason string

const (
	brokerDied           Reason = "broker died"
	brokerRestarted      Reason = "broker registered again"
	brokerNewDirectory   Reason = "broker has a new data directory"
	brokerOlderDirectory Reason = "broker has an older copy of its data directory"
	followerAhead        Reason = "a follower has records that the leader lacks"
	stateDistrusted      Reason = "stored state may be older than the logs"
	brokerShuttingDown   Reason = "broker is shutting down"
	brokerAlive          Reason = "broker is known to be alive"
	leaderAsked          Reason = "leader asked"
	logLost              Reason = "log is missing or damaged"
	diskFailed           Reason = "disk failed"
	logsCompared         Reason = "replicas said how far they reach"
	waitEnded            Reason = "wait for replicas to report ended"
	preferredAsked       Reason = "preferred election was asked for"
	preferredDue         Reason = "periodic preferred election"
	uncleanAsked         Reason = "unclean election was asked for"
	settingsChanged      Reason = "settings changed"
	moveStarted          Reason = "reassignment started"
	moveFinished         Reason = "reassignment finished"
	moveCancelled        Reason = "reassignment cancelled"
	removalConfirmed     Reason = "removal confirmed"
	storeRestored        Reason = "store was restored"
	logFound             Reason = "broker has the log"
	termBegan            Reason = "new controller checked the brokers"
)

// attributeTo names a broker as the cause of the change. The first broker named stays, unless a
// later one is the leader.
func (d *partitionDraft) attributeTo(id brokerkit.BrokerID, reason Reason) {
	if d.broker == brokerkit.NoBroker || id == d.Leader {
		d.broker = id
		d.reason = reason
	}
}

// noteChange queues a [Change] for logging if the leader, its epoch, the ISR or the replicas
// differ.
func (c *Core) noteChange(before, after brokerkit.PartitionState, d *partitionDraft) {
	if before.Leader != after.Leader || before.LeaderEpoch != after.LeaderEpoch ||
		!slices.Equal(before.ISR, after.ISR) || !slices.Equal(before.Replicas, after.Replicas) {
		c.dirty.changes = append(c.dirty.changes, Change{before, after, d.reason, d.broker})
	}
}
