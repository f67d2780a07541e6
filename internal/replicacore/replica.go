package replicacore

import (
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// NoEpoch is the last epoch of an empty log. In a request it skips fencing.
const NoEpoch int32 = -1

// Log is what the rules need to know of a replica's log.
type Log interface {
	StartOffset() int64
	// SafeOffset is the end of what the flush policy has made safe.
	SafeOffset() int64
	EndOffset() int64
	// LastEpoch is the leader epoch of the last batch, or NoEpoch.
	LastEpoch() int32
	// EndOfEpoch returns the log's largest epoch that is not above the given one,
	// or the given one if there is none. The offset is where the next larger epoch
	// begins, or else the end of the log.
	EndOfEpoch(epoch int32) EpochEnd
}

// EpochEnd is the offset after a leader epoch's last record.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// Env is what a replica knows beyond its own partition.
type Env struct {
	BrokerEpoch int64
	Peers       map[brokerkit.BrokerID]brokerkit.Peer
	MinISR      int
	MaxLag      time.Duration
	// Unclean is set if the topic allows unclean elections.
	Unclean bool
	// Compacted is set if the topic's logs are compacted.
	Compacted bool
}

// Effects is the set of things that a driver must do after an event. After every
// event it also looks again at its tickets and at [Replica.Deadline].
type Effects uint8

const (
	// WatermarkAdvanced means that the high watermark moved: tell readers and followers.
	WatermarkAdvanced Effects = 1 << iota
	// StateChanged means that the role or the partition's state changed.
	StateChanged
	// Propose means that [Replica.Proposal] has something new for the controller.
	Propose
	// Report means that [Replica.Report] has something new for the controller.
	Report
)

// Has reports whether e includes any of the given effects.
func (e Effects) Has(some Effects) bool { return e&some != 0 }

// Replica is one broker's copy of one partition. It is not safe for concurrent use.
type Replica struct {
	id    brokerkit.BrokerID
	env   Env
	state brokerkit.PartitionState

	// log is nil unless status is ReplicaIntact. Status is zero while it is postponed.
	log    Log
	status brokerkit.ReplicaStatus
	// lostEpoch is the leader epoch in which the log was found damaged, or NoEpoch
	// if it was so from the start.
	lostEpoch int32
	// damaged is set while the replica goes on with a log that it knows to be damaged.
	damaged bool
	// reportPending is set while the controller has yet to hear the current report.
	reportPending bool

	// watermark is the high watermark. It lies between the log's start and its end, and only a
	// truncation lowers it.
	watermark int64
	// leaderWatermark is how much of the log a leader has called committed. It may not be safe here yet.
	leaderWatermark int64
	// leader is nil unless the replica leads.
	leader *leaderState
	// truncations counts the times that a leader had the log truncated or reset.
	truncations int32

	// refusing is set while the replica refuses its role in this leader epoch.
	refusing bool
	// matchedEpoch is the last leader epoch in which the open log led or matched its leader's, and
	// uncleanEpoch the last that is known to have begun with an unclean election. Zero also stands
	// for none.
	matchedEpoch, uncleanEpoch int32
}

// New returns a replica with no role. The watermark is the last one saved, which may
// be out of date. If it is past the log's end, the driver must replace it before the
// log grows. For a log that is missing or damaged, pass nil and as much of the
// watermark as can probably be salvaged.
func New(id brokerkit.BrokerID, log Log, watermark int64) *Replica {
	r := &Replica{
		id:        id,
		state:     brokerkit.PartitionState{Leader: brokerkit.NoBroker, LeaderEpoch: NoEpoch, PartitionEpoch: -1},
		status:    brokerkit.ReplicaLost,
		lostEpoch: NoEpoch,
	}
	r.watermark = watermark
	if log != nil {
		r.adoptLog(log, watermark)
	}
	return r
}

func (r *Replica) adoptLog(log Log, watermark int64) {
	r.log = log
	r.status = brokerkit.ReplicaIntact
	r.watermark = min(max(watermark, log.StartOffset()), log.EndOffset())
}

// State returns the newest state that the replica has applied.
func (r *Replica) State() brokerkit.PartitionState { return r.state }

// Status returns the condition of the log.
func (r *Replica) Status() brokerkit.ReplicaStatus { return r.status }

// HighWatermark returns the end of what the replica knows to be committed.
func (r *Replica) HighWatermark() int64 { return r.watermark }

// Leading reports whether the replica accepts appends.
func (r *Replica) Leading() bool { return r.leader != nil }

// InISR reports whether the broker is in the ISR of the newest state.
func (r *Replica) InISR(id brokerkit.BrokerID) bool { return slices.Contains(r.state.ISR, id) }

// Configure replaces the replica's [Env].
func (r *Replica) Configure(now time.Time, env Env) Effects {
	var effects Effects
	if env.BrokerEpoch != r.env.BrokerEpoch {
		effects = StateChanged // a follower must tell its leader the new epoch
	}
	if r.Refusing() && env.Unclean && !r.aheadOfState() {
		r.refusing = false
		r.reportPending = false
		effects = StateChanged
	}
	r.env = env
	return effects | r.resignIfDamaged() | r.reevaluate(now)
}

// Apply takes a state from the controller. One that is not newer than the
// current state changes nothing: the answer to a proposal can overtake the stream.
func (r *Replica) Apply(now time.Time, next brokerkit.PartitionState) Effects {
	previous := r.state
	if next.LeaderEpoch < previous.LeaderEpoch || next.LeaderEpoch == previous.LeaderEpoch && next.PartitionEpoch <= previous.PartitionEpoch {
		return 0
	}
	r.state = next
	r.uncleanEpoch = max(r.uncleanEpoch, next.UncleanEpoch)
	if next.Unclean {
		r.uncleanEpoch = next.LeaderEpoch
	}
	switch {
	case next.LeaderEpoch > previous.LeaderEpoch || next.Leader != previous.Leader:
		r.resign()
		r.leadIfElected(now)
	case r.leader != nil:
		r.adoptISR(now, previous.ISR)
	}
	return StateChanged | r.resignIfDamaged() | r.RepeatReport() | r.reevaluate(now)
}

// Tick tells the replica that time has passed or that its log's safe end has risen.
func (r *Replica) Tick(now time.Time) Effects { return r.reevaluate(now) }

// CheckLeader returns nil if the replica leads in the given epoch, which may be
// [NoEpoch] to accept any.
func (r *Replica) CheckLeader(epoch int32) error {
	switch current := r.state.LeaderEpoch; {
	case epoch != NoEpoch && epoch < current:
		return fmt.Errorf("%w (%d, now %d)", ErrFencedEpoch, epoch, current)
	case epoch > current:
		return fmt.Errorf("%w (%d, still %d)", ErrUnknownEpoch, epoch, current)
	case r.leader != nil:
		return nil
	case r.state.Leader == r.id && r.log == nil && r.status != brokerkit.ReplicaRemoved:
		return ErrStorage
	}
	return ErrNotLeader
}

// Check returns an error if the replica's own invariants are broken.
func (r *Replica) Check() error {
	if r.log == nil {
		if r.leader != nil {
			return fmt.Errorf("broker %d leads %s without a log", r.id, r.state.TopicPartition)
		}
		return nil
	}
	if start, end := r.log.StartOffset(), r.log.EndOffset(); r.watermark < start || r.watermark > end {
		return fmt.Errorf("broker %d has high watermark %d outside its log of %s, [%d, %d]",
			r.id, r.watermark, r.state.TopicPartition, start, end)
	}
	return nil
}
