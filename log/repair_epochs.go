package log

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// A batch whose leader epoch is damaged still has valid records, so repair keeps it and writes the
// epoch again. The right epoch comes from the saved table as far as that reaches, and beyond it
// from the batch's neighbours.

// trustedEpochs returns the saved epoch table, for the offsets that it is known to cover, which may
// be none.
func (r *repairer) trustedEpochs() (epochcache.Trusted, error) {
	saved, ok, err := r.readEpochs()
	snapshots := r.files[segment.ExtSnapshot]
	if !ok || len(snapshots) == 0 {
		return epochcache.Trusted{}, err
	}
	span := Span{r.point.Start, slices.Max(snapshots)}
	return epochcache.Trusted{Table: saved.Within(span.From, span.To), From: span.From, To: span.To}, nil
}

// repairEpochs corrects the leader epochs in segments that have no other damage.
func (r *repairer) repairEpochs(bases []int64, known epochcache.Trusted) error {
	table, singleBatch := known.Table, false // singleBatch is set while the last epoch has one batch
	err := r.eachHeader(bases, func(_ *segment.Scanner, h record.Batch) error {
		if h.LastOffset() < known.To {
			return nil
		}
		epoch := h.LeaderEpoch()
		if last := r.point.trustedEpochs(); last.Covers(h.LastOffset()) {
			epoch = last.At(h.LastOffset())
		}
		if singleBatch && epoch < table.Last() && epoch >= table[:len(table)-1].Last() {
			table = table[:len(table)-1]
		}
		singleBatch = epoch > table.Last()
		table.Assign(epoch, h.BaseOffset())
		return nil
	})
	if err != nil {
		return err
	}
	return r.eachHeader(bases, func(scan *segment.Scanner, h record.Batch) error {
		epoch := table.At(h.LastOffset())
		if epoch == h.LeaderEpoch() {
			return nil
		}
		r.repaired.Restamped++
		h.SetLeaderEpoch(epoch)
		return r.dir.Patch(scan.Name, h, scan.Position)
	})
}

// eachHeader visits the batches that reach the start of the log.
func (r *repairer) eachHeader(bases []int64, visit func(*segment.Scanner, record.Batch) error) error {
	for _, base := range bases {
		scan, f, err := r.dir.scanFile(base, segment.ExtLog)
		if err != nil {
			return err
		}
		h, err := scan.SkipTo(r.point.Start)
		for h != nil {
			if err = visit(&scan, h); err != nil {
				break
			}
			scan.Skip(h)
			h, err = scan.Header()
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}
