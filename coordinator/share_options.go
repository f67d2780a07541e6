package coordinator

import (
	"context"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

// ShareOptions configures the share groups of KIP-932. Zero selects each default.
type ShareOptions struct {
	// Store is required.
	Store ShareStore
	// MaxGroupSize is the most members of one group. The default is 200.
	MaxGroupSize int
	// GroupTimings, unless nil, returns a group's timings, whose defaults are those of
	// [ConsumerOptions]. It is called for every heartbeat, and must not block.
	GroupTimings func(group string) ConsumerTimings
}

// A ShareStore creates and deletes share state: a group's progress in one partition. The coordinator
// assigns a partition only once it has state, and repeats whatever fails, also after a failover.
//
// Each method returns one error for each partition, nil once that is durable. Its context ends after
// [Options.CommitTimeout]. Calls for different groups overlap.
type ShareStore interface {
	Initialize(context.Context, ShareInitialization) []error
	Delete(context.Context, ShareDeletion) []error
}

// StartByPolicy is the offset of a partition that starts where its group's reset policy says.
const StartByPolicy int64 = sharegroupcore.ByPolicy

// A ShareStart is the offset from which a partition's records are to be delivered.
type ShareStart struct {
	TopicIDPartition
	// Offset may be [StartByPolicy].
	Offset int64
}

// A ShareInitialization gives partitions new share state.
type ShareInitialization struct {
	Group string
	// Epoch is to be stored with the state. State that has this epoch or a later one must be left as
	// it is, which counts as success: the request is a repeat, or has arrived late.
	Epoch  int32
	Starts []ShareStart
	// Replaces says that an administrator gave the offsets. They must then take effect whatever the
	// stored epoch, provided that the caller is still the group's coordinator.
	Replaces bool
}

// A ShareDeletion deletes the share state of partitions. One that has none counts as success.
type ShareDeletion struct {
	Group string
	// Epoch is the group's. State with a later one may belong to a successor of the group.
	Epoch      int32
	Partitions []TopicIDPartition
}

// core returns nil unless the options are complete.
func (o *ShareOptions) core(topics *ConsumerProtocol) *core.ShareOptions {
	if o == nil || o.Store == nil || topics == nil {
		return nil
	}
	opts := &core.ShareOptions{Topics: topics.opts.Topics, MaxGroupSize: o.MaxGroupSize}
	if o.GroupTimings != nil {
		opts.Timings = func(group string) core.ShareTimings { return core.ShareTimings(o.GroupTimings(group)) }
	}
	return opts
}
