package host

import (
	"context"
	"errors"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Call runs a request as an event of the machine that holds key. It returns the reply once
// this host is confirmed as the coordinator. If ctx ends first, the request may still take effect.
func Call[M Machine, T any](ctx context.Context, h *Host[M], key string, request func(m M, reply func(T, error))) (T, error) {
	return CallWrite(ctx, h, key, request, func(T) bool { return false })
}

// CallWrite is [Call] for a request that may write. Given a successful reply, wrote reports
// whether it did. If so, the journal has committed an append from this host since the request
// arrived, and no other confirmation is needed.
func CallWrite[M Machine, T any](ctx context.Context, h *Host[M], key string, request func(m M, reply func(T, error)), wrote func(T) bool) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	p, err := h.partitionOf(key)
	if err != nil {
		return none, err
	}
	o, err := awaitReply(ctx, p, request)
	if err != nil {
		return none, err
	}

	if o.err != nil {
		h.cfg.OnErrorReply(key, o.err)
	}
	// These two errors say nothing about the state. Any other could rest on stale state.
	retryElsewhere := errors.Is(o.err, h.cfg.ErrNotCoordinator) || errors.Is(o.err, shard.ErrUnavailable)
	if retryElsewhere || o.err == nil && wrote(o.result) {
		return o.result, o.err
	}
	if err := p.confirm(ctx); err != nil {
		return none, err
	}
	return o.result, o.err
}

// WritePartition runs a request in the machine of a partition that the caller names. The request
// must do nothing but append, so that its reply is the journal's own and needs no confirmation.
func WritePartition[M Machine, T any](ctx context.Context, h *Host[M], index int32, request func(m M, reply func(T, error))) (T, error) {
	var none T
	p, err := h.partitionAt(index)
	if err != nil {
		return none, err
	}
	o, err := awaitReply(ctx, p, request)
	if err != nil {
		return none, err
	}
	return o.result, o.err
}

// An outcome is a machine's reply.
type outcome[T any] struct {
	result T
	err    error
}

// awaitReply runs a request and waits for its reply. An error means that there is none.
func awaitReply[M Machine, T any](ctx context.Context, p *partition[M], request func(m M, reply func(T, error))) (outcome[T], error) {
	replied := make(chan outcome[T], 1)
	reply := func(result T, err error) { replied <- outcome[T]{result, err} }
	if err := p.runRequest(ctx, func(m M) { request(m, reply) }); err != nil {
		return outcome[T]{}, err
	}
	select {
	case o := <-replied:
		return o, nil
	case <-ctx.Done():
		return outcome[T]{}, ctx.Err()
	}
}

// Inspect runs read as an event of the machine that holds key, without any confirmation. What it
// finds may be stale or uncommitted, so it may only prepare a later call.
func (h *Host[M]) Inspect(ctx context.Context, key string, read func(M)) error {
	p, err := h.partitionOf(key)
	if err != nil {
		return err
	}
	return p.runRequest(ctx, read)
}

// ReadAll runs read as an event of each machine, one after another, once its partition is
// confirmed. It skips partitions that are no longer this host's, and stops at any other error.
func (h *Host[M]) ReadAll(ctx context.Context, read func(M)) error {
	ctx = h.ShareConfirmation(ctx)
	for _, p := range h.partitions() {
		err := p.confirm(ctx)
		if err == nil {
			err = p.runRequest(ctx, read)
		}
		if err != nil && !errors.Is(err, h.cfg.ErrNotCoordinator) {
			return err
		}
	}
	return nil
}

// Broadcast runs an event, such as a change of metadata, in every loaded partition, and does not
// wait for the journals. A partition that is not serving keeps the event, up to
// [maxDeferredEvents], and runs it after its replay. So calls of event may overlap.
func (h *Host[M]) Broadcast(event func(M)) {
	for _, p := range h.partitions() {
		p.runOrDefer(event)
	}
}
