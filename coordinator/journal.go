package coordinator

import (
	"context"
	"iter"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Journal stores the records of one partition. Only the last record of each
// key matters, and one with a nil value deletes its key, so a journal may be
// compacted. While it is loaded, the coordinator must be its only writer.
type Journal interface {
	// Replay yields the records, oldest first. It must include every record that
	// is committed or may yet become so, waiting for those in doubt if need be.
	// A record's bytes need stay valid only until the next is yielded.
	Replay(ctx context.Context) iter.Seq2[record.Record, error]

	// Append adds the records, all or none, after those of earlier calls. It must
	// not wait for them to commit: wait does, and returns early if its context ends.
	//
	// An error from Append means that nothing was added; it wraps
	// [record.ErrTooLarge] if size was the cause. An error from wait leaves the
	// outcome unknown, so the coordinator drops what it knows and replays. So does
	// a panic in either. Append must not call the coordinator.
	Append(recs ...record.Record) (wait func(context.Context) error, err error)
}

// A ConfirmingJournal is a [Journal] that another coordinator can take over without this one
// hearing of it, as a replicated one is. The coordinator then gives no answer, not even to a
// read, until the journal has confirmed that it is still the writer. Implementing it is optional.
type ConfirmingJournal interface {
	Journal
	// Confirm returns nil only if no other coordinator had taken over when it was called.
	// It returns early if its context ends. Calls do not overlap each other, but may
	// overlap those of Replay and Append. Requests that wait together share one.
	Confirm(ctx context.Context) error
}

// A TransactionalJournal is a [Journal] that also holds offsets that are committed in transactions,
// and the markers that end those. Implementing it is optional.
//
// Compaction must keep everything from the first record of the oldest open transaction on. Before
// that, an aborted record replaces no other, and a marker may go only after its records have.
type TransactionalJournal interface {
	Journal
	// ReplayBatches is used in place of Replay, and has the same duties. It yields whole batches:
	// markers too, and those of transactions whatever their outcome.
	ReplayBatches(ctx context.Context) iter.Seq2[record.Batch, error]
	// AppendTransactional is Append for a transactional batch, which has no sequence number.
	// Its error wraps [ErrFenced] if the journal has a later epoch of the producer.
	AppendTransactional(producerID int64, epoch int16, recs ...record.Record) (wait func(context.Context) error, err error)
	// AppendMarker is Append for a marker. Its error wraps [ErrFenced] if the journal has a later
	// epoch of the producer or of its coordinator. If epochBumped is set, it also does so if the
	// producer has a transaction open in the marker's own epoch.
	AppendMarker(m record.Marker, epochBumped bool) (wait func(context.Context) error, err error)
}

// The host finds these by type assertions, so without this a mismatch would go unnoticed.
var (
	_ host.ConfirmingJournal    = ConfirmingJournal(nil)
	_ host.TransactionalJournal = TransactionalJournal(nil)
	_ host.TransactionalMachine = (*machine)(nil)
)

// PartitionFor returns which of n partitions holds a group, by Kafka's hash.
// It returns -1 if n is not positive.
func PartitionFor(group string, n int32) int32 { return shard.PartitionFor(group, n) }
