package coordinator

import (
	"errors"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// After these errors, find the group's coordinator again and retry.
var (
	// ErrNotCoordinator means that the group's partition is not loaded here.
	ErrNotCoordinator = errors.New("coordinator: not the coordinator of this group")
	// ErrLoading means that the partition's journal is still being replayed.
	ErrLoading = errors.New("coordinator: still loading this group")
	// ErrUnavailable means that the journal refused a write, or did not commit it or
	// confirm the coordinator in time. A request that timed out may yet take effect.
	ErrUnavailable = shard.ErrUnavailable
)

// After these errors, join the group again.
var (
	// ErrMemberIDRequired comes with the member id to join with.
	ErrMemberIDRequired = core.ErrMemberIDRequired
	// ErrRebalancing means that a new generation is being formed.
	ErrRebalancing = core.ErrRebalancing
	// ErrIllegalGeneration means that the request is from another generation.
	ErrIllegalGeneration = core.ErrIllegalGeneration
	// ErrUnknownMember means that the group does not know the member id: join without one.
	ErrUnknownMember = core.ErrUnknownMember
	// ErrFencedEpoch means that a member of a consumer group must first give up all its partitions.
	ErrFencedEpoch = consumercore.ErrFencedEpoch
)

// ErrStaleEpoch means that a commit to a consumer group is for a partition that the member has not
// had since the commit's epoch. It may be repeated with the epoch of the next heartbeat's result,
// for the partitions that the member then has.
var ErrStaleEpoch = consumercore.ErrStaleEpoch

// Retrying does not help with these errors.
var (
	// ErrFencedInstance means that another process has joined with the same instance id.
	ErrFencedInstance = core.ErrFencedInstance
	// ErrUnreleasedInstance means that the member of a consumer group that has this instance id
	// has neither left nor timed out.
	ErrUnreleasedInstance = consumercore.ErrUnreleasedInstance
	// ErrUnknownAssignor means that [ConsumerOptions] has no strategy of that name.
	ErrUnknownAssignor = consumercore.ErrUnknownAssignor
	// ErrInvalidPattern means that a pattern of topics is not RE2, or is too large.
	ErrInvalidPattern = consumercore.ErrInvalidPattern
	// ErrClassicCommit means that a member of the consumer protocol used [Coordinator.CommitAsClassic].
	ErrClassicCommit = errors.New("coordinator: a member of a consumer group cannot commit by the classic protocol")
	// ErrInconsistentProtocol means that the member has no protocol in common with its group.
	ErrInconsistentProtocol = core.ErrInconsistentProtocol
	// ErrInvalidGroupID means that the group id is empty or too long to store.
	ErrInvalidGroupID = core.ErrInvalidGroupID
	// ErrInvalidRequest means that another name in the request is too long to store, or that a
	// [ConsumerHeartbeatRequest] breaks its rules.
	ErrInvalidRequest = core.ErrInvalidRequest
	// ErrInvalidSessionTimeout means that the timeout is outside the limits in [Options].
	ErrInvalidSessionTimeout = core.ErrInvalidSessionTimeout
	// ErrLimit means that the coordinator holds as much as [Options] allows, and
	// will until groups, members or offsets have gone.
	ErrLimit = core.ErrLimit
	// ErrGroupFull means that the group has reached [Options.MaxGroupSize].
	ErrGroupFull = core.ErrGroupFull
	// ErrMetadataTooLarge means that an offset's metadata exceeds [Options.MaxMetadataBytes].
	ErrMetadataTooLarge = core.ErrMetadataTooLarge
	// ErrTooLarge means that a commit or a plan is too large for the journal.
	ErrTooLarge = shard.ErrTooLarge
	// ErrGroupNotFound means that the group does not exist.
	ErrGroupNotFound = core.ErrGroupNotFound
	// ErrGroupNotEmpty means that the request needs a group without members.
	ErrGroupNotEmpty = core.ErrGroupNotEmpty
	// ErrSubscribed means that an offset cannot be deleted while members consume its topic.
	ErrSubscribed = core.ErrSubscribed
	// ErrFenced means that a transaction's offsets or marker come from a producer, or from a
	// transaction coordinator, that has been replaced.
	ErrFenced = shard.ErrFenced
	// ErrNoTransactions means that the group's journal is not a [TransactionalJournal].
	ErrNoTransactions = shard.ErrNoTransactions
)
