package coordinatorcore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// maxPendingPerPartition bounds the open transactions that hold an offset for one partition of one
// group. Each change to that partition visits them all.
const maxPendingPerPartition = 1024

// A pendingOffset is an offset in a transaction that is still open. See transactions.go.
type pendingOffset struct {
	producerID int64
	value      offsetAndMetadata
	// superseded is set once a later record of the partition has taken effect. Committing the
	// transaction then changes nothing.
	superseded bool
}

// isEmpty reports whether the store has no offset, committed or pending.
func (st *offsetStore) isEmpty() bool { return len(st.byPartition) == 0 && len(st.pending) == 0 }

func (st *offsetStore) isPending(tp brokerkit.TopicPartition) bool { return len(st.pending[tp]) > 0 }

// indexOfPending returns where a producer's offset is in pending[tp], or -1.
func (st *offsetStore) indexOfPending(producerID int64, tp brokerkit.TopicPartition) int {
	return slices.IndexFunc(st.pending[tp], func(p pendingOffset) bool { return p.producerID == producerID })
}

// pendingGrowth returns what putPending would add to the usage.
func (st *offsetStore) pendingGrowth(producerID int64, o Offset) Usage {
	more := pendingOffsetUsage(o.Topic, o.Metadata)
	if i := st.indexOfPending(producerID, o.TopicPartition); i >= 0 {
		return more.Minus(pendingOffsetUsage(o.Topic, st.pending[o.TopicPartition][i].value.metadata))
	}
	return more
}

// putPending stores a transaction's offset, in place of any that it has for the partition.
func (st *offsetStore) putPending(producerID int64, o Offset) {
	tp := o.TopicPartition
	if i := st.indexOfPending(producerID, tp); i >= 0 {
		st.removePending(tp, i)
	}
	if st.pending == nil {
		st.pending = make(map[brokerkit.TopicPartition][]pendingOffset)
	}
	st.pending[tp] = append(st.pending[tp], pendingOffset{producerID: producerID, value: valueOf(o)})
	*st.shardUsage = st.shardUsage.Plus(pendingOffsetUsage(o.Topic, o.Metadata))
}

// settle commits or drops the offset that a producer has pending for the partition.
func (st *offsetStore) settle(producerID int64, tp brokerkit.TopicPartition, commit bool) {
	i := st.indexOfPending(producerID, tp)
	if p := st.pending[tp][i]; commit && !p.superseded {
		st.setCommitted(p.value.toOffset(tp))
		supersede(st.pending[tp][:i])
	}
	st.removePending(tp, i)
}

func supersede(earlier []pendingOffset) {
	for i := range earlier {
		earlier[i].superseded = true
	}
}

func (st *offsetStore) removePending(tp brokerkit.TopicPartition, i int) {
	*st.shardUsage = st.shardUsage.Minus(pendingOffsetUsage(tp.Topic, st.pending[tp][i].value.metadata))
	if rest := slices.Delete(st.pending[tp], i, i+1); len(rest) > 0 {
		st.pending[tp] = rest
		return
	}
	delete(st.pending, tp)
	st.countDeletion()
	if len(st.pending) == 0 {
		st.pending = nil // the usage counts the map only while it has entries
	}
}
