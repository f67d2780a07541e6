package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// errorCodes maps the errors of a broker's parts to Kafka's. The first match counts.
var errorCodes = []struct {
	err  error
	code *kerr.Error
}{
	{replica.ErrNotLeader, kerr.NotLeaderForPartition},
	{replica.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{replica.ErrFencedEpoch, kerr.FencedLeaderEpoch},
	{replica.ErrUnknownEpoch, kerr.UnknownLeaderEpoch},
	{replica.ErrNotEnoughReplicasAfterAppend, kerr.NotEnoughReplicasAfterAppend},
	{replica.ErrNotEnoughReplicas, kerr.NotEnoughReplicas},
	{replica.ErrOffsetNotAvailable, kerr.OffsetNotAvailable},
	{replica.ErrIndexing, kerr.ReplicaNotAvailable},
	{replica.ErrOffsetOutOfRange, kerr.OffsetOutOfRange},
	{replica.ErrNotDeletable, kerr.PolicyViolation},
	{replica.ErrImporting, kerr.PolicyViolation},
	{replica.ErrImportFenced, kerr.ProducerFenced},
	{replica.ErrNoSoundCopy, kerr.CorruptMessage},
	{replica.ErrStorage, kerr.KafkaStorageError},

	{log.ErrOutOfOrderSequence, kerr.OutOfOrderSequenceNumber},
	{log.ErrProducerEpoch, kerr.InvalidProducerEpoch},
	{log.ErrCoordinatorEpoch, kerr.TransactionCoordinatorFenced},
	{log.ErrTransactionState, kerr.InvalidTxnState},
	{log.ErrConflict, kerr.InvalidUpdateVersion},
	{log.ErrOpenTransaction, kerr.ConcurrentTransactions},

	{record.ErrCorrupt, kerr.CorruptMessage},
	{record.ErrInvalid, kerr.InvalidRecord},
	{record.ErrMagic, kerr.InvalidRecord},
	{record.ErrTooLarge, kerr.MessageTooLarge},
	{record.ErrTimestamp, kerr.InvalidTimestamp},
	{record.ErrCodec, kerr.UnsupportedCompressionType},

	{controller.ErrInvalidRequest, kerr.InvalidRequest},
	{controller.ErrInvalidTopic, kerr.InvalidTopicException},
	{controller.ErrTopicExists, kerr.TopicAlreadyExists},
	{controller.ErrUnknownTopic, kerr.UnknownTopicOrPartition},
	{controller.ErrUnknownTopicID, kerr.UnknownTopicID},
	{controller.ErrInvalidPartitions, kerr.InvalidPartitions},
	{controller.ErrInvalidReplicationFactor, kerr.InvalidReplicationFactor},
	{controller.ErrInvalidAssignment, kerr.InvalidReplicaAssignment},
	{controller.ErrInvalidSetting, kerr.InvalidConfig},
	{controller.ErrLimit, kerr.PolicyViolation},
	{controller.ErrUnassignedLogs, kerr.PolicyViolation},
	{controller.ErrDeletionDisabled, kerr.TopicDeletionDisabled},
	{controller.ErrNoReassignment, kerr.NoReassignmentInProgress},
	{controller.ErrElectionNotNeeded, kerr.ElectionNotNeeded},
	{controller.ErrPreferredUnavailable, kerr.PreferredLeaderNotAvailable},
	{controller.ErrNoEligibleLeader, kerr.EligibleLeadersNotAvailable},
	{controller.ErrInvalidCredential, kerr.UnacceptableCredential},
	{controller.ErrUnknownMechanism, kerr.UnsupportedSaslMechanism},
	{controller.ErrUnknownCredential, kerr.ResourceNotFound},
	{controller.ErrImportFenced, kerr.ProducerFenced},
	{controller.ErrNeedsFormat, kerr.UnsupportedVersion},

	// After these, the request may or may not have taken effect.
	{controller.ErrClosed, kerr.RequestTimedOut},
	{context.DeadlineExceeded, kerr.RequestTimedOut},
	{context.Canceled, kerr.RequestTimedOut},
}

// refusedError is an error that a handler finds itself, and knows the code for.
type refusedError struct {
	code   *kerr.Error
	reason string
}

func (e *refusedError) Error() string { return e.reason }

func refuse(code *kerr.Error, format string, args ...any) error {
	return &refusedError{code, fmt.Sprintf(format, args...)}
}

// errorCode returns Kafka's code for err, which is zero for nil.
func (s *Server) errorCode(err error) int16 {
	if err == nil {
		return 0
	}
	if refused, ok := errors.AsType[*refusedError](err); ok {
		return refused.code.Code
	}
	for _, c := range errorCodes {
		if errors.Is(err, c.err) {
			return c.code.Code
		}
	}
	s.Logger.Error("a request failed unexpectedly", "error", err)
	return kerr.UnknownServerError.Code
}

// maxMessageLength keeps a message that quotes the request within a string's limit on the wire.
const maxMessageLength = 1024

// errorCodeAndMessage returns the code and the message for err, which are zero and null for nil.
func (s *Server) errorCodeAndMessage(err error) (int16, *string) {
	if err == nil {
		return 0, nil
	}
	return s.errorCode(err), errorMessage(err)
}

func errorMessage(err error) *string {
	message := err.Error()
	if len(message) > maxMessageLength {
		message = strings.ToValidUTF8(message[:maxMessageLength], "") + "…"
	}
	return &message
}
