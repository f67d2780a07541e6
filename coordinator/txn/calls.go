package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	"github.com/brokerkit/brokerkit/internal/slicex"
	core "github.com/brokerkit/brokerkit/internal/txncore"
)

// Init gives a transactional id to a new producer, and fences the one that had it. If that one
// left a transaction open, Init aborts it and waits for its markers.
func (c *Coordinator) Init(ctx context.Context, req InitRequest) (Producer, error) {
	given := req.core()
	p, err := callWithProducerID(ctx, c, req.ID,
		func(m *machine, reply func(core.Producer, error)) { m.Init(given, reply) },
		func(core.Producer) bool { return true })
	return Producer(p), err
}

// Add puts partitions, all or none, in the producer's transaction, and begins one if none is open.
// A partition must take no record of the transaction before Add has returned nil for it.
func (c *Coordinator) Add(ctx context.Context, req AddRequest) error {
	req.Partitions = slices.Clone(req.Partitions) // the request may outlive this call
	_, err := host.CallWrite(ctx, c.host, req.ID,
		func(m *machine, reply func(bool, error)) { m.Add(req.core(), reply) },
		func(wrote bool) bool { return wrote })
	return err
}

// Verify returns nil if all the partitions are in the producer's ongoing transaction, and
// otherwise usually [ErrNotAdded].
func (c *Coordinator) Verify(ctx context.Context, req AddRequest) error {
	_, err := host.Call(ctx, c.host, req.ID, func(m *machine, reply func(struct{}, error)) { m.Verify(req.core(), reply) })
	return err
}

// End commits or aborts the producer's transaction, and returns the producer to use for the next,
// which under [V2] is a new one. It returns once the decision is committed, and the markers follow.
// After a [Retriable] error the outcome is unknown, and repeating the request finds it. Under V2 a
// repeat also waits for the markers, so that the records can be read once it returns.
func (c *Coordinator) End(ctx context.Context, req EndRequest) (Producer, error) {
	ended, err := callWithProducerID(ctx, c, req.ID,
		func(m *machine, reply func(core.Ended, error)) { m.Shard.End(req.core(), reply) },
		func(e core.Ended) bool { return e.Wrote })
	return Producer(ended.Producer), err
}

// Describe returns the state of a transactional id.
func (c *Coordinator) Describe(ctx context.Context, id string) (Description, error) {
	d, err := host.Call(ctx, c.host, id, func(m *machine, reply func(core.Description, error)) { m.Describe(id, reply) })
	return descriptionOf(d), err
}

// List describes the ids of every loaded partition, in order, without their partitions. It may show a
// step that is not yet committed. Rather than leave some ids out, it fails with [ErrLoading] or
// [ErrUnavailable].
func (c *Coordinator) List(ctx context.Context) ([]Description, error) {
	var all []Description
	err := c.host.ReadAll(ctx, func(m *machine) { all = append(all, slicex.Map(m.List(), descriptionOf)...) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b Description) int { return cmp.Compare(a.ID, b.ID) })
	return all, nil
}

// callWithProducerID makes a request that may need a new producer id. If it finds no spare one, this
// fetches one and repeats the request.
func callWithProducerID[T any](ctx context.Context, c *Coordinator, id string, request func(*machine, func(T, error)), wrote func(T) bool) (T, error) {
	for {
		result, err := host.CallWrite(ctx, c.host, id, request, wrote)
		if !errors.Is(err, core.ErrNoProducerID) {
			return result, err
		}
		if err := c.fetchSpareID(ctx); err != nil {
			return result, err
		}
	}
}

func (c *Coordinator) fetchSpareID(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.opts.CommitTimeout)
	defer cancel()
	var id int64
	err := guard.Call("Options.NewProducerID", func() (err error) {
		id, err = c.opts.NewProducerID(ctx)
		return err
	})
	if err == nil && id < 0 {
		err = fmt.Errorf("Options.NewProducerID returned %d", id)
	}
	if err != nil {
		return fmt.Errorf("%w: there is no new producer id yet: %s", ErrLoading, err.Error())
	}
	select {
	case c.spareIDs <- id:
	default:
	}
	return nil
}

func (c *Coordinator) takeSpareID() (int64, bool) {
	select {
	case id := <-c.spareIDs:
		return id, true
	default:
		return 0, false
	}
}
