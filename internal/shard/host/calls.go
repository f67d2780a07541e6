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

	type outcome struct {
		result T
		err    error
	}
	replied := make(chan outcome, 1)
	reply := func(result T, err error) { replied <- outcome{result, err} }
	if err := p.runRequest(ctx, func(m M) { request(m, reply) }); err != nil {
		return none, err
	}
	var o outcome
	select {
	case o = <-replied:
	case <-ctx.Done():
		return none, ctx.Err()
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
