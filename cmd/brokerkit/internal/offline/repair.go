package offline

import (
	"context"
	"errors"
	"iter"

	"github.com/brokerkit/brokerkit/log"
)

// repairAll detaches the logs together, so that the write-ahead log is not read once for each. It then
// repairs them one at a time, since each may need room for a copy of a segment.
func repairAll(ctx context.Context, dirs []string) iter.Seq[logReport] {
	return func(yield func(logReport) bool) {
		for i, detached := range log.Detach(nil, dirs...) {
			f := logReport{Dir: dirs[i], State: "sound", Detached: detached.WasAttached}
			if restored := detached.Restored; restored.From < restored.To {
				f.State = "repaired"
				f.Restored = &[2]int64{restored.From, restored.To - 1}
			}
			err := detached.Err
			if err == nil {
				err = verify(ctx, &f)
			}
			if errors.Is(err, log.ErrCorrupt) {
				err = repair(ctx, &f)
			}
			f.fail(err)
			if !yield(f) {
				return
			}
		}
	}
}

func repair(ctx context.Context, f *logReport) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	repaired, err := log.Repair(f.Dir, log.Options{})
	if err != nil {
		return err
	}
	f.State = "repaired"
	f.Kept = repaired.Kept
	f.Restamped = repaired.Restamped
	f.LackedWAL = repaired.LackedWAL
	for _, u := range repaired.Unknown {
		f.Unknown = append(f.Unknown, unknownOutcome{u.ProducerID, [2]int64{u.Offsets.From, u.Offsets.To - 1}, u.Aborted})
	}
	for _, span := range repaired.Lost {
		f.Lost = append(f.Lost, [2]int64{span.From, span.To - 1})
	}
	return verify(context.WithoutCancel(ctx), f) // the lost offsets must be reported, even after an interrupt
}
