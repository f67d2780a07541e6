package controller

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// The reasons for which the controller refuses a request, each with the code
// that Kafka gives it. Test for them with [errors.Is], on any broker; the text
// of the error itself is a sentence fit to show a user.
var (
	// ErrInvalidRequest (INVALID_REQUEST) means that the request contradicts
	// itself, names something twice, or changes a setting that is read only at start-up.
	ErrInvalidRequest = controllercore.ErrInvalidRequest
	// ErrInvalidTopic (INVALID_TOPIC_EXCEPTION) means that the name is illegal, or
	// differs from another topic's only by '.' and '_'.
	ErrInvalidTopic = controllercore.ErrInvalidTopic
	// ErrTopicExists (TOPIC_ALREADY_EXISTS) means that another call created the topic.
	ErrTopicExists = controllercore.ErrTopicExists
	// ErrUnknownTopic (UNKNOWN_TOPIC_OR_PARTITION) means that no topic has the
	// name, or that it has no such partition.
	ErrUnknownTopic = controllercore.ErrUnknownTopic
	// ErrUnknownTopicID (UNKNOWN_TOPIC_ID) means that no topic has the id.
	ErrUnknownTopicID = controllercore.ErrUnknownTopicID
	// ErrInvalidPartitions (INVALID_PARTITIONS) means that the count is negative,
	// or no more than the topic already has.
	ErrInvalidPartitions = controllercore.ErrInvalidPartitions
	// ErrInvalidReplicationFactor (INVALID_REPLICATION_FACTOR) means that the
	// factor is negative, or more than the cluster has brokers.
	ErrInvalidReplicationFactor = controllercore.ErrInvalidReplicationFactor
	// ErrTooFewBrokers is an [ErrInvalidReplicationFactor] that should pass: the cluster has yet to see as
	// many brokers as its own settings ask for, or all of them are down.
	ErrTooFewBrokers = controllercore.ErrTooFewBrokers
	// ErrInvalidAssignment (INVALID_REPLICA_ASSIGNMENT) means that a list of
	// replicas is empty, repeats a broker, names an unknown one or has the wrong length.
	ErrInvalidAssignment = controllercore.ErrInvalidAssignment
	// ErrInvalidSetting (INVALID_CONFIG) means that a setting is unknown or its value is invalid.
	ErrInvalidSetting = controllercore.ErrInvalidSetting
	// ErrLimit (POLICY_VIOLATION) means that the request would pass a limit on partitions,
	// ACLs, credentials or its own size. The text says which.
	ErrLimit = controllercore.ErrLimit
	// ErrDeletionDisabled (TOPIC_DELETION_DISABLED) means that delete.topic.enable is false.
	ErrDeletionDisabled = controllercore.ErrDeletionDisabled
	// ErrNoReassignment (NO_REASSIGNMENT_IN_PROGRESS) means that there is nothing to cancel.
	ErrNoReassignment = controllercore.ErrNoReassignment
	// ErrElectionNotNeeded (ELECTION_NOT_NEEDED) means that the partition already
	// has the kind of leader asked for.
	ErrElectionNotNeeded = controllercore.ErrElectionNotNeeded
	// ErrPreferredUnavailable (PREFERRED_LEADER_NOT_AVAILABLE) means that the
	// first replica is down, shutting down or out of sync.
	ErrPreferredUnavailable = controllercore.ErrPreferredUnavailable
	// ErrNoEligibleLeader (ELIGIBLE_LEADERS_NOT_AVAILABLE) means that no replica
	// is alive with a working disk.
	ErrNoEligibleLeader = controllercore.ErrNoEligibleLeader
	// ErrInvalidCredential (UNACCEPTABLE_CREDENTIAL) means that a SCRAM credential has no user, too
	// few or too many iterations, or keys of the wrong size.
	ErrInvalidCredential = controllercore.ErrInvalidCredential
	// ErrUnknownMechanism (UNSUPPORTED_SASL_MECHANISM) means that its mechanism is not SCRAM's.
	ErrUnknownMechanism = controllercore.ErrUnknownMechanism
	// ErrUnknownCredential (RESOURCE_NOT_FOUND) means that there is none to remove.
	ErrUnknownCredential = controllercore.ErrUnknownCredential
	// ErrNeedsFormat (UNSUPPORTED_VERSION) means that the request must wait for [RaiseFormat].
	ErrNeedsFormat = controllercore.ErrNeedsFormat
	// ErrStaleBroker (STALE_BROKER_EPOCH) means that the controller no longer
	// counts the caller's registration. The node registers again by itself.
	ErrStaleBroker = controllercore.ErrStaleBroker
)

// ErrNoLeader (LEADER_NOT_AVAILABLE) means that a partition is offline until one of
// its replicas is elected.
var ErrNoLeader = errors.New("the partition has no leader")

// The reasons for which a node does not run, besides brokerkit.ErrFormat.
var (
	// ErrDuplicateID means that another broker is registered under this id.
	ErrDuplicateID = errors.New("duplicate broker id")
	// ErrWrongCluster means that the data directory belongs to a cluster other than the store's.
	ErrWrongCluster = errors.New("data directory of another cluster")
	// ErrClosed is returned by the calls of a node that has stopped.
	ErrClosed = errors.New("controller: node is closed")
)
