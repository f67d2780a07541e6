package share

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	core "github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// Initialize creates a key's state, or resets it, and returns once that is committed. Every leader
// must then read it again.
func (c *Coordinator) Initialize(ctx context.Context, req InitializeRequest) error {
	given := core.InitializeRequest{Key: core.Key(req.Key), StateEpoch: req.StateEpoch, StartOffset: req.StartOffset}
	if err := given.Key.Check(); err != nil {
		return err
	}
	err := guard.Call("Options.Exists", func() error {
		if !c.opts.Exists(req.Key) {
			return fmt.Errorf("%w: partition %d of the topic with the id %s", ErrUnknownPartition, req.Key.Partition, req.Key.TopicID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	_, err = host.CallWrite(ctx, c.host, req.Key.String(),
		func(m *machine, reply func(bool, error)) { m.Initialize(given, reply) },
		func(wrote bool) bool { return wrote })
	return err
}

// Read returns a key's state to its partition's leader. Once it has returned, no write with a lower
// leader epoch takes effect, here or on a later coordinator.
func (c *Coordinator) Read(ctx context.Context, req ReadRequest) (State, error) {
	given := core.ReadRequest{Key: core.Key(req.Key), LeaderEpoch: req.LeaderEpoch}
	read, err := host.CallWrite(ctx, c.host, req.Key.String(),
		func(m *machine, reply func(core.ReadResult, error)) { m.Read(given, reply) },
		func(read core.ReadResult) bool { return read.Wrote })
	return stateOf(read.State), err
}

// Write merges a leader's changes into a key's state, and returns once they are committed. Writes that
// wait together share a sync. Success also proves that no later leader had read the state.
func (c *Coordinator) Write(ctx context.Context, req WriteRequest) error {
	given := req.core()
	_, err := host.CallWrite(ctx, c.host, req.Key.String(),
		func(m *machine, reply func(struct{}, error)) { m.Write(given, reply) },
		func(struct{}) bool { return true })
	return err
}

// Summarize returns the summary of a key's state, and fences nobody. If the key has no state, the
// epochs are [NoEpoch] and the start offset is [NoOffset].
func (c *Coordinator) Summarize(ctx context.Context, key Key) (Summary, error) {
	summary, err := host.Call(ctx, c.host, key.String(),
		func(m *machine, reply func(core.Summary, error)) { m.Summarize(core.Key(key), reply) })
	return Summary(summary), err
}

// Delete removes a key's state, if it has any, and returns once that is committed.
func (c *Coordinator) Delete(ctx context.Context, req DeleteRequest) error {
	given := core.DeleteRequest{Key: core.Key(req.Key), StateEpoch: req.StateEpoch}
	_, err := host.CallWrite(ctx, c.host, req.Key.String(),
		func(m *machine, reply func(bool, error)) { m.Delete(given, reply) },
		func(wrote bool) bool { return wrote })
	return err
}
