package shard

import (
	"errors"

	"github.com/brokerkit/brokerkit/log/record"
)

// rewrites holds the appends that [Runtime.Rewrite] has queued.
type rewrites struct {
	appends [][]record.Record
	// offered is set while the first awaits the journal's answer.
	offered bool
	// refused is set once the journal has refused one. From then on they are tried only
	// when another write needs them out of the way.
	refused bool
}

func (rw *rewrites) pending() bool { return len(rw.appends) > 0 }

// Rewrite queues an append that stores the present state in another form, as when a replay has
// found records in an old format. It changes no state, and no reply waits for it.
//
// No [Write] with changes is appended before it, so its records stay true however long the
// journal refuses them. Meanwhile such writes fail, and reads go on.
func (r *Runtime[E, C]) Rewrite(recs []record.Record) {
	r.rewrites.appends = append(r.rewrites.appends, recs)
}

// nextRewrite returns the records of the next rewrite, of which there must be one.
func (r *Runtime[E, C]) nextRewrite() []record.Record {
	recs := r.rewrites.appends[0]
	for i := range recs {
		recs[i].Time = r.now
	}
	r.rewrites.offered = true
	return recs
}

// rewriteAppended takes the journal's answer to a rewrite. It reports whether the write that is
// first in the queue must fail with it.
func (r *Runtime[E, C]) rewriteAppended(err error) (blocksWrite bool) {
	rw := &r.rewrites
	rw.offered = false
	switch {
	case err == nil:
		r.appended++
	case errors.Is(err, record.ErrTooLarge):
		// It will never fit. Skip it, or it would block every later write.
	default:
		// After the first refusal, a rewrite is offered only on behalf of a queued write.
		blocksWrite = rw.refused
		rw.refused = true
		return blocksWrite
	}
	popFront(&rw.appends)
	return false
}
