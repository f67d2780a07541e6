package controllercore

import (
	"errors"
	"fmt"
)

// The kinds of refusal. Package controller exports and documents them.
var (
	ErrNotController            = errors.New("not the controller")
	ErrStaleBroker              = errors.New("stale broker epoch")
	ErrInvalidRequest           = errors.New("invalid request")
	ErrInvalidTopic             = errors.New("invalid topic name")
	ErrTopicExists              = errors.New("topic already exists")
	ErrUnknownTopic             = errors.New("unknown topic or partition")
	ErrUnknownTopicID           = errors.New("unknown topic id")
	ErrInvalidPartitions        = errors.New("invalid number of partitions")
	ErrInvalidReplicationFactor = errors.New("invalid replication factor")
	ErrInvalidAssignment        = errors.New("invalid replica assignment")
	ErrInvalidSetting           = errors.New("invalid setting")
	ErrLimit                    = errors.New("limit exceeded")
	ErrDeletionDisabled         = errors.New("topic deletion is disabled")
	ErrNoReassignment           = errors.New("no reassignment in progress")
	ErrElectionNotNeeded        = errors.New("election not needed")
	ErrPreferredUnavailable     = errors.New("preferred leader not available")
	ErrNoEligibleLeader         = errors.New("no eligible leader")
	ErrUnassignedLogs           = errors.New("the brokers have logs that the store lacks")
	ErrInvalidCredential        = errors.New("unacceptable credential")
	ErrUnknownMechanism         = errors.New("unknown SCRAM mechanism")
	ErrUnknownCredential        = errors.New("unknown credential")
	ErrImportFenced             = errors.New("another import has taken over")
	ErrNeedsFormat              = errors.New("the cluster's format must be raised")
)

// ErrTooFewBrokers is the kind of ErrInvalidReplicationFactor that passes as brokers start.
var ErrTooFewBrokers = fmt.Errorf("%w: too few brokers have started", ErrInvalidReplicationFactor)

// errorsByName maps Kafka's name for each error code to its error. Brokers send each other these
// names.
var errorsByName = map[string]error{
	"NOT_CONTROLLER":                 ErrNotController,
	"STALE_BROKER_EPOCH":             ErrStaleBroker,
	"INVALID_REQUEST":                ErrInvalidRequest,
	"INVALID_TOPIC_EXCEPTION":        ErrInvalidTopic,
	"TOPIC_ALREADY_EXISTS":           ErrTopicExists,
	"UNKNOWN_TOPIC_OR_PARTITION":     ErrUnknownTopic,
	"UNKNOWN_TOPIC_ID":               ErrUnknownTopicID,
	"INVALID_PARTITIONS":             ErrInvalidPartitions,
	"INVALID_REPLICATION_FACTOR":     ErrInvalidReplicationFactor,
	"INVALID_REPLICA_ASSIGNMENT":     ErrInvalidAssignment,
	"INVALID_CONFIG":                 ErrInvalidSetting,
	"POLICY_VIOLATION":               ErrLimit,
	"TOPIC_DELETION_DISABLED":        ErrDeletionDisabled,
	"NO_REASSIGNMENT_IN_PROGRESS":    ErrNoReassignment,
	"ELECTION_NOT_NEEDED":            ErrElectionNotNeeded,
	"PREFERRED_LEADER_NOT_AVAILABLE": ErrPreferredUnavailable,
	"ELIGIBLE_LEADERS_NOT_AVAILABLE": ErrNoEligibleLeader,
	"UNACCEPTABLE_CREDENTIAL":        ErrInvalidCredential,
	"UNSUPPORTED_SASL_MECHANISM":     ErrUnknownMechanism,
	"RESOURCE_NOT_FOUND":             ErrUnknownCredential,
	"UNSUPPORTED_VERSION":            ErrNeedsFormat,
	"PRODUCER_FENCED":                ErrImportFenced,
	"UNASSIGNED_LOGS":                ErrUnassignedLogs, // our own
}

// Refusal is an error in the form that is sent between brokers.
type Refusal struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	// TooFewBrokers narrows Kind, which stays a name that every release knows.
	TooFewBrokers bool `json:"too_few_brokers,omitempty"`
}

// Refuse converts err to a [Refusal]. It returns nil for nil.
func Refuse(err error) *Refusal {
	if err == nil {
		return nil
	}
	r := &Refusal{Message: err.Error(), TooFewBrokers: errors.Is(err, ErrTooFewBrokers)}
	for name, kind := range errorsByName {
		if errors.Is(err, kind) {
			r.Kind = name
		}
	}
	return r
}

// Err returns an error with the original's text and kind, or nil for nil.
func (r *Refusal) Err() error {
	if r == nil {
		return nil
	}
	if r.TooFewBrokers {
		return &refusedError{kind: ErrTooFewBrokers, message: r.Message}
	}
	return &refusedError{kind: errorsByName[r.Kind], message: r.Message}
}

// refusedError reads as a sentence for the user, and matches one kind.
type refusedError struct {
	kind    error
	message string
}

func (e *refusedError) Error() string { return e.message }
func (e *refusedError) Unwrap() error { return e.kind }

func refusef(kind error, format string, args ...any) error {
	return &refusedError{kind: kind, message: fmt.Sprintf(format, args...)}
}
