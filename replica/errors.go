package replica

import (
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// Test for these with [errors.Is]. A comment ends with the code that a Kafka broker
// would answer with. Errors about a batch or its producer come from packages
// record and log.
var (
	// ErrUnknownPartition means that this broker holds no replica of the partition.
	// UNKNOWN_TOPIC_OR_PARTITION, or NOT_LEADER_OR_FOLLOWER if others do.
	ErrUnknownPartition = errors.New("no replica of the partition here")
	// ErrNotLeader means that the request belongs with another broker.
	// NOT_LEADER_OR_FOLLOWER.
	ErrNotLeader = replicacore.ErrNotLeader
	// ErrFencedEpoch means that the caller has missed an election. FENCED_LEADER_EPOCH.
	ErrFencedEpoch = replicacore.ErrFencedEpoch
	// ErrUnknownEpoch means that this broker has yet to hear of one. UNKNOWN_LEADER_EPOCH.
	ErrUnknownEpoch = replicacore.ErrUnknownEpoch
	// ErrNotEnoughReplicas means that the ISR is below min.insync.replicas, and
	// nothing was written. NOT_ENOUGH_REPLICAS.
	ErrNotEnoughReplicas = replicacore.ErrNotEnoughReplicas
	// ErrNotEnoughReplicasAfterAppend means that it fell below after the batch was
	// written. The batch may yet be committed. NOT_ENOUGH_REPLICAS_AFTER_APPEND.
	ErrNotEnoughReplicasAfterAppend = replicacore.ErrNotEnoughReplicasAfterAppend
	// ErrOffsetNotAvailable means that a new leader does not know yet how much is
	// committed. OFFSET_NOT_AVAILABLE.
	ErrOffsetNotAvailable = replicacore.ErrOffsetNotAvailable
	// ErrIndexing means that the partition's keys are being indexed for their first conditional
	// append, and nothing was written. REPLICA_NOT_AVAILABLE.
	ErrIndexing = errors.New("the keys are being indexed")
	// ErrOffsetOutOfRange comes as a [log.RangeError]. OFFSET_OUT_OF_RANGE.
	ErrOffsetOutOfRange = log.ErrOutOfRange
	// ErrNotDeletable means that the topic's cleanup.policy is compact alone. POLICY_VIOLATION.
	ErrNotDeletable = errors.New("cleanup.policy does not allow deleting records")
	// ErrStorage means that the disk is full or has failed, or that the log is
	// missing or damaged. KAFKA_STORAGE_ERROR.
	ErrStorage = replicacore.ErrStorage
	// ErrRepairing comes with [ErrStorage] and a [log.CorruptError], whose offsets are being
	// fetched from another replica. [Partition.Notify] tells when to read again.
	ErrRepairing = errors.New("a copy is being fetched from another replica")
	// ErrNoSoundCopy comes in its place once every other replica has said that it has none.
	// The records before and after can be read. CORRUPT_MESSAGE.
	ErrNoSoundCopy = errors.New("no replica has a sound copy")
	// ErrClosed means that the manager is closed. It matches [ErrNotLeader] too.
	ErrClosed = fmt.Errorf("%w: the broker has stopped", ErrNotLeader)

	// ErrForeignDirectory means that the data directory belongs to another broker or
	// another cluster, or is in a later format. That matches [brokerkit.ErrFormat] too.
	ErrForeignDirectory = datadir.ErrForeign
)

// wrap names the partition in an error, which may be nil.
func (p *Partition) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("replica: %s: %w", p.tp, err)
}

// wrapLog classes an error from the partition's log by what the caller does next.
func (p *Partition) wrapLog(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, log.ErrClosed):
		return p.wrap(ErrNotLeader)
	case errors.Is(err, log.ErrOutOfRange), errors.Is(err, log.ErrOutOfOrderSequence), errors.Is(err, log.ErrProducerEpoch),
		errors.Is(err, log.ErrTooManyProducers), errors.Is(err, log.ErrTransactionState), errors.Is(err, log.ErrCoordinatorEpoch),
		errors.Is(err, log.ErrOpenTransaction):
		return p.wrap(err)
	}
	return p.wrap(storageError{err})
}

// storageError is an [ErrStorage] with its cause. It does not match the errors of
// package record, even if the cause does: those blame the caller's batch.
type storageError struct{ cause error }

func (e storageError) Error() string { return ErrStorage.Error() + ": " + e.cause.Error() }

func (e storageError) Is(target error) bool {
	return target == ErrStorage || !isBatchError(target) && errors.Is(e.cause, target)
}

// As finds a [log.CorruptError] in the cause.
func (e storageError) As(target any) bool {
	damage, ok := target.(**log.CorruptError)
	return ok && errors.As(e.cause, damage)
}

func isBatchError(target error) bool {
	return slices.Contains([]error{
		record.ErrCorrupt, record.ErrIncomplete, record.ErrInvalid, record.ErrMagic, record.ErrTooLarge, record.ErrTimestamp, record.ErrCodec,
	}, target)
}
