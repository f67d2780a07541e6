package controller

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

func TestADelayedPollDoesNotHideARestore(t *testing.T) {
	version := func(term, sequence int64) string {
		return controllercore.StoreVersion{
			StreamOffset: controllercore.StreamOffset{Sequence: sequence}, Stamp: controllercore.Stamp{Term: term},
		}.String()
	}
	b := newBenchWith(t, map[string][]byte{controllercore.StoreVersionKey: []byte(version(7, 26))})
	b.calls = make(chan *call)
	ctx, end := context.WithCancelCause(t.Context())
	defer end(nil)
	go func() { // the term's loop, without a store
		for {
			select {
			case <-ctx.Done():
				return
			case c := <-b.calls:
				c.reply = b.dispatch(b.now, c.req)
				if b.core.Flush().EndsTerm {
					end(errRestored)
					return
				}
				close(c.done)
			}
		}
	}()

	r, err := b.poll(ctx, request{Op: opPoll, From: benchCaller, StoreVersion: version(7, 26)})
	require.NoError(t, err, "the poll from before the backup")
	require.NotEmpty(t, r.Deltas)

	r, err = b.poll(ctx, request{Op: opPoll, From: benchCaller, StoreVersion: version(7, 29)})
	require.ErrorIs(t, err, errRestored)
	require.Empty(t, r.Deltas)
}
