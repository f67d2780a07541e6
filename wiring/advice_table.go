package wiring

import (
	"context"
	"io/fs"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// adviceTable names every exported error of the parts, which a test checks. An error may match several,
// and then the first row counts.
var adviceTable = []struct {
	advice Advice
	errors []error
}{
	// This comes with replica.ErrStorage, and another broker would do no better.
	{GiveUp, []error{replica.ErrNoSoundCopy}},
	{OutcomeUnknown, []error{
		context.Canceled, context.DeadlineExceeded, ErrUnreachable,
		log.ErrClosed, log.ErrFailed,
		replica.ErrUnacknowledged, replica.ErrNotEnoughReplicasAfterAppend,
		controller.ErrClosed, controller.ErrStoreClosed,
		coordinator.ErrUnavailable, txn.ErrUnavailable, share.ErrUnavailable,
	}},
	{Retry, []error{
		log.ErrFull, log.ErrOpenTransaction, log.ErrTooManyProducers,
		replica.ErrUnknownEpoch, replica.ErrNotEnoughReplicas, replica.ErrOffsetNotAvailable, replica.ErrRepairing, replica.ErrIndexing,
		controller.ErrStaleBroker, controller.ErrSessionLost, controller.ErrPreferredUnavailable, controller.ErrNoEligibleLeader,
		controller.ErrTooFewBrokers,
		coordinator.ErrLoading, txn.ErrLoading, txn.ErrConcurrent, share.ErrLoading,
	}},
	{Reroute, []error{
		replica.ErrUnknownPartition, replica.ErrNotLeader, replica.ErrFencedEpoch, replica.ErrStorage, replica.ErrClosed,
		controller.ErrNoLeader,
		coordinator.ErrNotCoordinator, txn.ErrNotCoordinator, share.ErrNotCoordinator, share.ErrFencedLeader,
	}},
	{Rejoin, []error{
		coordinator.ErrMemberIDRequired, coordinator.ErrRebalancing, coordinator.ErrIllegalGeneration,
		coordinator.ErrUnknownMember, coordinator.ErrFencedEpoch,
	}},
	{Reread, []error{
		log.ErrConflict, log.ErrOutOfRange, log.ErrTruncated, replica.ErrOffsetOutOfRange,
		controller.ErrConflict,
		coordinator.ErrStaleEpoch, share.ErrFencedState, share.ErrNotRead,
	}},
	{RestartProducer, []error{
		log.ErrOutOfOrderSequence, log.ErrTransactionState,
		txn.ErrProducerIDMismatch, txn.ErrInvalidState, txn.ErrNotAdded,
	}},
	{GiveUp, []error{
		fs.ErrInvalid, brokerkit.ErrFormat, ErrInvalidAck, ErrRecordNotHeld,

		// A producer that has been fenced must not restart, or it would fence its successor.
		log.ErrProducerEpoch, log.ErrCoordinatorEpoch, coordinator.ErrFenced, txn.ErrFenced,

		record.ErrCorrupt, record.ErrIncomplete, record.ErrInvalid, record.ErrMagic, record.ErrTooLarge, record.ErrTimestamp, record.ErrCodec,

		log.ErrNotFound, log.ErrLocked, log.ErrReadOnly, log.ErrCorrupt, log.ErrCompactedDifferently, log.ErrNeedsRecovery, log.ErrFormat,

		replica.ErrNotDeletable, replica.ErrForeignDirectory, replica.ErrImporting, replica.ErrImportFenced, controller.ErrImportFenced,

		controller.ErrInvalidRequest, controller.ErrInvalidTopic, controller.ErrTopicExists, controller.ErrUnknownTopic,
		controller.ErrUnknownTopicID, controller.ErrInvalidPartitions, controller.ErrInvalidReplicationFactor,
		controller.ErrInvalidAssignment, controller.ErrInvalidSetting, controller.ErrLimit, controller.ErrDeletionDisabled,
		controller.ErrNoReassignment, controller.ErrElectionNotNeeded, controller.ErrInvalidCredential,
		controller.ErrUnknownMechanism, controller.ErrUnknownCredential, controller.ErrNeedsFormat, controller.ErrDuplicateID,
		controller.ErrWrongCluster, controller.ErrInvalidTxn, controller.ErrUnassignedLogs, controller.ErrCannotRaise,
		controller.ErrRetirementBlocked, controller.ErrCancelled,

		coordinator.ErrFencedInstance, coordinator.ErrUnreleasedInstance, coordinator.ErrUnknownAssignor,
		coordinator.ErrInvalidPattern, coordinator.ErrClassicCommit, coordinator.ErrInconsistentProtocol,
		coordinator.ErrInvalidGroupID, coordinator.ErrInvalidRequest, coordinator.ErrInvalidSessionTimeout, coordinator.ErrLimit,
		coordinator.ErrGroupFull, coordinator.ErrMetadataTooLarge, coordinator.ErrTooLarge, coordinator.ErrGroupNotFound,
		coordinator.ErrGroupNotEmpty, coordinator.ErrSubscribed, coordinator.ErrNoTransactions, coordinator.ErrUnknownPartition,
		coordinator.ErrNoShareState,

		txn.ErrInvalidID, txn.ErrInvalidTimeout, txn.ErrLimit, txn.ErrNotFound, txn.ErrUnknownPartition,

		share.ErrUninitialized, share.ErrUnknownPartition, share.ErrInvalid, share.ErrLimit,

		assignor.ErrInvalidGroup, assignor.ErrMalformed, assignor.ErrUnknownStrategy,
	}},
}
