package consumercore

import "errors"

// These also apply to classic groups.
var (
	ErrUnknownMember  = errors.New("coordinator: not a member of the group")
	ErrFencedInstance = errors.New("coordinator: another member has taken this instance id")
	ErrInvalidRequest = errors.New("coordinator: invalid request")

	ErrRebalancing          = errors.New("coordinator: the group is rebalancing")
	ErrIllegalGeneration    = errors.New("coordinator: not the group's current generation")
	ErrInconsistentProtocol = errors.New("coordinator: no protocol in common with the group")
)

var (
	// ErrFencedEpoch means that a member must give up its partitions and join again.
	ErrFencedEpoch = errors.New("coordinator: not the member's epoch")
	// ErrStaleEpoch means that a commit's epoch does not show that the member has its partitions.
	ErrStaleEpoch = errors.New("coordinator: the commit's member epoch is stale")
	// ErrUnreleasedInstance means that the holder of an instance id has neither left nor timed out.
	ErrUnreleasedInstance = errors.New("coordinator: another member still has this instance id")
	// ErrUnknownAssignor means that a member named a strategy that the coordinator lacks.
	ErrUnknownAssignor = errors.New("coordinator: no such assignor")
	// ErrInvalidPattern means that a pattern is not RE2, or is too large.
	ErrInvalidPattern = errors.New("coordinator: invalid pattern")
	// ErrInvalidPlan means that a strategy did not give each partition to exactly one subscriber.
	ErrInvalidPlan = errors.New("coordinator: invalid plan")
)
