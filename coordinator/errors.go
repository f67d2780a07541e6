package coordinator

import "errors"

// After these errors, find the group's coordinator again and retry.
var (
	// ErrNotCoordinator means that the group's partition is not loaded here.
	ErrNotCoordinator = errors.New("coordinator: not the coordinator of this group")
	// ErrLoading means that the partition's journal is still being replayed.
	ErrLoading = errors.New("coordinator: still loading this group")
	// ErrUnavailable means that the journal refused a write or did not commit it
	// in time. A write that timed out may yet take effect.
	ErrUnavailable = errors.New("coordinator: not available")
)

// After these errors, join the group again.
var (
	// ErrMemberIDRequired comes with the member id to join with.
	ErrMemberIDRequired = errors.New("coordinator: join again with the member id given")
	// ErrRebalancing means that a new generation is being formed.
	ErrRebalancing = errors.New("coordinator: the group is rebalancing")
	// ErrIllegalGeneration means that the request is from another generation.
	ErrIllegalGeneration = errors.New("coordinator: not the group's current generation")
	// ErrUnknownMember means that the member id is void: join without one.
	ErrUnknownMember = errors.New("coordinator: not a member of the group")
)

// Retrying does not help with these errors.
var (
	// ErrFencedInstance means that another process has joined with the same instance id.
	ErrFencedInstance = errors.New("coordinator: another member has taken this instance id")
	// ErrInconsistentProtocol means that the member has no protocol in common with its group.
	ErrInconsistentProtocol = errors.New("coordinator: no protocol in common with the group")
	// ErrInvalidGroupID means that the group id is empty or too long to store.
	ErrInvalidGroupID = errors.New("coordinator: invalid group id")
	// ErrInvalidRequest means that another name in the request is too long to store.
	ErrInvalidRequest = errors.New("coordinator: invalid request")
	// ErrInvalidSessionTimeout means that the timeout is outside the limits in [Options].
	ErrInvalidSessionTimeout = errors.New("coordinator: invalid session timeout")
	// ErrGroupFull means that the group has reached [Options.MaxGroupSize].
	ErrGroupFull = errors.New("coordinator: the group is full")
	// ErrMetadataTooLarge means that an offset's metadata exceeds [Options.MaxMetadataBytes].
	ErrMetadataTooLarge = errors.New("coordinator: the offset's metadata is too large")
	// ErrTooLarge means that a commit or a plan is too large for the journal.
	ErrTooLarge = errors.New("coordinator: too large for the journal")
	// ErrGroupNotFound means that the group does not exist.
	ErrGroupNotFound = errors.New("coordinator: no such group")
	// ErrGroupNotEmpty means that the request needs a group without members.
	ErrGroupNotEmpty = errors.New("coordinator: the group has members")
	// ErrSubscribed means that an offset cannot be deleted while members consume its topic.
	ErrSubscribed = errors.New("coordinator: the group is subscribed to the topic")
)
