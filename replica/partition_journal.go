package replica

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// Journal is a partition as the replicated store of a state machine that lives
// with its leader, as a group coordinator does. It serves one leader epoch, and
// fails once that has ended.
type Journal struct {
	p     *Partition
	epoch int32
}

// Journal returns the partition's journal for a leader epoch.
func (p *Partition) Journal(leaderEpoch int32) *Journal { return &Journal{p, leaderEpoch} }

// Replay yields every record, oldest first, whatever became of its transaction. It first waits for
// all that the log holds to be committed, so that nothing unseen can take effect later.
func (j *Journal) Replay(ctx context.Context) iter.Seq2[record.Record, error] {
	return iterate(func(yield func(record.Record) bool) error {
		v, err := j.awaitCommitted(ctx)
		if err == nil {
			_, err = j.p.scan(ctx, v, v.logStart, readUncommitted, yield)
		}
		return err
	})
}

// ReplayBatches is like [Journal.Replay], but yields whole batches, markers included. Compaction
// may have emptied any of them. A batch is valid only until the loop moves on.
func (j *Journal) ReplayBatches(ctx context.Context) iter.Seq2[record.Batch, error] {
	return iterate(func(yield func(record.Batch) bool) error {
		v, err := j.awaitCommitted(ctx)
		var batches []byte
		for next := v.logStart; err == nil && next < v.highWatermark; {
			if batches, next, err = j.read(ctx, v, next, batches[:0]); err != nil {
				break
			}
			for b, err := range record.Split(batches) {
				if err == nil {
					err = b.CheckCRC()
				}
				if err != nil || !yield(b) {
					return j.p.wrapLog(err)
				}
			}
		}
		return err
	})
}

func (j *Journal) awaitCommitted(ctx context.Context) (leaderView, error) {
	end := int64(-1)
	return j.p.awaitView(ctx, j.epoch, func(v leaderView) bool {
		if end < 0 {
			end = v.log.EndOffset()
		}
		return v.highWatermark >= end
	})
}

// read appends some of a view's committed batches to dst, and returns the offset after them. After
// waiting for the repair of damage, it returns none.
func (j *Journal) read(ctx context.Context, v leaderView, from int64, dst []byte) (batches []byte, next int64, err error) {
	const readBytes = 1 << 20
	region, next, readErr := v.log.Read(from, v.highWatermark, readBytes, true)
	if readErr == nil {
		batches, readErr = region.AppendTo(dst)
		region.Close()
	}
	// Once the epoch is over, an unclean election may have replaced the batches.
	if _, err := j.p.view(v.epoch); err != nil {
		return nil, from, err
	}
	if readErr == nil && next == from {
		readErr = fmt.Errorf("the high watermark, %d, is inside the batch at offset %d", v.highWatermark, from)
	}
	if readErr == nil {
		return batches, next, j.p.wrap(ctx.Err())
	}
	if err = j.p.handleReadError(v, readErr); errors.Is(err, ErrRepairing) {
		err = j.p.awaitRepair(ctx, v, err)
	}
	return dst, from, err
}

// Append writes the records as one batch, giving the present time to those that
// have none. Its errors are those of [Partition.Append].
//
// It does not wait. The function that it returns does, until the records are
// committed or the epoch ends, even while the ISR is too small to commit them.
func (j *Journal) Append(recs ...record.Record) (wait func(context.Context) error, err error) {
	return j.append(nil, 0, recs)
}

// AppendTransactional is [Journal.Append] for records that belong to a producer's transaction. The
// producer does not number them, so a repeat is written again.
func (j *Journal) AppendTransactional(producerID int64, epoch int16, v Verification, recs ...record.Record) (wait func(context.Context) error, err error) {
	return j.append(&record.Producer{ID: producerID, Epoch: epoch, Transactional: true}, v, recs)
}

// AppendMarker is [Partition.AppendMarker] in the journal's epoch. It waits as [Journal.Append] does.
func (j *Journal) AppendMarker(m record.Marker, opts MarkerOptions) (wait func(context.Context) error, err error) {
	return j.waitFor(j.p.appendMarker(m, opts, j.epoch))
}

// EndOffset returns the offset that the next record will get.
func (j *Journal) EndOffset() (int64, error) {
	v, err := j.p.view(j.epoch)
	if err != nil {
		return 0, err
	}
	return v.log.EndOffset(), nil
}

// DeleteBefore is [Partition.DeleteBefore] in the journal's epoch, but does not wait for the followers.
// Each replica syncs its log before it deletes, so no crash keeps the deletion and loses later records.
func (j *Journal) DeleteBefore(ctx context.Context, offset int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, _, err := j.p.deleteBefore(offset, j.epoch)
	return err
}

func (j *Journal) append(from *record.Producer, v Verification, recs []record.Record) (wait func(context.Context) error, err error) {
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Producer: from}, recs...)
	if err != nil {
		return nil, j.p.wrap(err)
	}
	w := j.p.validate(batch, AppendOptions{Verification: v}, j.epoch)
	w.transaction.Unsequenced = true
	return j.waitFor(j.p.write(w))
}

func (j *Journal) waitFor(pending Pending, appendErr error) (wait func(context.Context) error, err error) {
	if appendErr != nil {
		return nil, appendErr
	}
	outcome := func() (bool, error) {
		done, err := pending.ticket.Outcome()
		return done && !errors.Is(err, ErrNotEnoughReplicasAfterAppend), err
	}
	return func(ctx context.Context) error { return j.p.await(ctx, outcome) }, nil
}
