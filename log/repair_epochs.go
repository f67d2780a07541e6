package log

import (
	"errors"
	"os"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
)

// A batch whose leader epoch is damaged still has sound records, so repair keeps it and
// writes the epoch again: from the saved table as far as that reaches, and beyond it from
// the batch's neighbours.

// attestedEpochs returns what the saved table speaks for, which may be nothing.
func (r *repairer) attestedEpochs() (attested, error) {
	saved, ok, err := r.readEpochs()
	snapshots := r.files[extSnapshot]
	if !ok || len(snapshots) == 0 {
		return attested{}, err
	}
	span := Span{r.point.Start, slices.Max(snapshots)}
	return attested{saved.within(span.From, span.To), span}, nil
}

// repairEpochs works on segments that are otherwise sound.
func (r *repairer) repairEpochs(bases []int64, known attested) error {
	table, lone := known.epochs, false // lone is set while one batch is all that the last epoch has
	err := r.eachHeader(bases, func(_ *scanner, h record.Batch) error {
		if h.LastOffset() < known.To {
			return nil
		}
		epoch := h.LeaderEpoch()
		if last := r.point.attestedEpochs(); last.covers(h.LastOffset()) {
			epoch = last.at(h.LastOffset())
		}
		if lone && epoch < table.last() && epoch >= table[:len(table)-1].last() {
			table = table[:len(table)-1]
		}
		lone = epoch > table.last()
		table.note(epoch, h.BaseOffset())
		return nil
	})
	if err != nil {
		return err
	}
	return r.eachHeader(bases, func(scan *scanner, h record.Batch) error {
		epoch := table.at(h.LastOffset())
		if epoch == h.LeaderEpoch() {
			return nil
		}
		r.repaired.Restamped++
		h.SetLeaderEpoch(epoch)
		return r.dir.patch(scan.name, h, scan.position)
	})
}

// eachHeader visits the batches that reach the start of the log.
func (r *repairer) eachHeader(bases []int64, visit func(*scanner, record.Batch) error) error {
	for _, base := range bases {
		scan, f, err := r.dir.scanFile(base, extLog)
		if err != nil {
			return err
		}
		h, err := scan.skipTo(r.point.Start)
		for h != nil {
			if err = visit(&scan, h); err != nil {
				break
			}
			scan.skip(h)
			h, err = scan.header()
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// patch durably overwrites some bytes of a file.
func (d directory) patch(name string, data []byte, position int64) error {
	f, err := d.fs.Open(name, os.O_RDWR)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, position); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
