package offline

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/brokerkit/brokerkit/log"
)

// verifiedAtOnce is how many logs are checked at a time. Beside a busy broker, opening one is mostly a wait
// for the broker to write out what it has gathered, so this is far more than there are cores.
const verifiedAtOnce = 64

// verifyAll checks several logs at a time, and yields their reports in order.
func verifyAll(ctx context.Context, dirs []string) iter.Seq[logReport] {
	return func(yield func(logReport) bool) {
		var workers sync.WaitGroup
		defer workers.Wait()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		reports := make([]chan logReport, len(dirs))
		for i := range reports {
			reports[i] = make(chan logReport, 1)
		}
		var v verifier
		var next atomic.Int64
		for range min(len(dirs), verifiedAtOnce) {
			workers.Go(func() {
				for i := int(next.Add(1)) - 1; i < len(dirs); i = int(next.Add(1)) - 1 {
					reports[i] <- v.report(ctx, dirs[i])
				}
			})
		}
		for _, report := range reports {
			if !yield(<-report) {
				return
			}
		}
	}
}

// A verifier shares the process's descriptors among the logs that are being checked. Each keeps all its
// segments open, so one that finds too few is checked again alone.
type verifier struct{ descriptors sync.RWMutex }

func (v *verifier) report(ctx context.Context, dir string) logReport {
	f := logReport{Dir: dir, State: "sound"}
	v.descriptors.RLock()
	err := verify(ctx, &f)
	v.descriptors.RUnlock()
	if errors.Is(err, syscall.EMFILE) {
		v.descriptors.Lock()
		err = verify(ctx, &f)
		v.descriptors.Unlock()
	}
	f.fail(err)
	return f
}

func verify(ctx context.Context, f *logReport) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l, err := log.Open(f.Dir, log.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	f.StartOffset = new(l.StartOffset())
	f.EndOffset = new(l.EndOffset())
	if err := l.Verify(*f.StartOffset, *f.EndOffset); ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}
