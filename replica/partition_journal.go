package replica

import (
	"context"
	"errors"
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

// Replay yields every record, oldest first. It first waits for all that the log
// holds to be committed, so that nothing unseen can take effect later.
func (j *Journal) Replay(ctx context.Context) iter.Seq2[record.Record, error] {
	return iterate(func(yield func(record.Record) bool) error {
		end := int64(-1)
		v, err := j.p.awaitView(ctx, j.epoch, func(v leaderView) bool {
			if end < 0 {
				end = v.log.EndOffset()
			}
			return v.highWatermark >= end
		})
		if err == nil {
			_, err = j.p.scan(ctx, v, v.logStart, yield)
		}
		return err
	})
}

// Append writes the records as one batch, giving the present time to those that
// have none. Its errors are those of [Partition.Append].
//
// It does not wait. The function that it returns does, until the records are
// committed or the epoch ends, even while the ISR is too small to commit them.
func (j *Journal) Append(recs ...record.Record) (wait func(context.Context) error, err error) {
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, recs...)
	if err != nil {
		return nil, j.p.wrap(err)
	}
	pending, err := j.p.append(batch, AppendOptions{}, j.epoch)
	if err != nil {
		return nil, err
	}
	outcome := func() (bool, error) {
		done, err := pending.ticket.Outcome()
		return done && !errors.Is(err, ErrNotEnoughReplicasAfterAppend), err
	}
	return func(ctx context.Context) error { return j.p.await(ctx, outcome) }, nil
}
