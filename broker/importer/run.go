package importer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// An import is a series of passes. Each one:
//
//  1. finds the source's topics, and creates and claims them in the target (topics.go);
//  2. reads the groups' offsets, and then the partitions' ends, so that no offset is past its end;
//  3. copies the batches up to those ends (copy.go), and commits the offsets (groups.go);
//  4. reads what is new from both clusters, and compares it (verify.go).
//
// Every step can be repeated, and is after a failure that may pass. An import that follows makes a
// pass each second. A cut-over makes two, and requires the source to stand still (cutover.go).

const (
	passInterval = time.Second
	// fullPassInterval is how often an import that follows copies settings and ACLs, and saves its progress.
	fullPassInterval = 30 * time.Second
	// exitTimeout bounds the saving of progress after a failure or an interrupt.
	exitTimeout = 2 * time.Second
)

// A run is one call of [Run]. Only its own goroutine uses it, except that lanes share the counters.
type run struct {
	opts           Options
	owner          string
	source, target *cluster

	// topics holds those that this run imports. left holds the others that it has met, and whether
	// each is cut over.
	topics map[string]*topic
	left   map[string]bool
	// takenOver holds those of left that were once this run's.
	takenOver []string
	// committed holds the offsets that this run has given each group.
	committed map[string]offsets
	acls      int
	// granted holds the ACLs that allow something, and that this run has added.
	granted map[rule]bool
	// idle is nil until a cut-over has looked at the source.
	idle *sourceSnapshot
	// following is set once an import that follows has caught up.
	following bool

	copied, verified, remaining atomic.Int64
	notes                       []string
	noted                       map[string]bool
	// shown counts the notes that Options.Progress has had.
	shown int
}

func newRun(from, to *kgo.Client, opts Options) *run {
	return &run{
		opts: opts, owner: rand.Text(),
		source: &cluster{client: from, timeout: opts.timeout(), role: ErrSource},
		target: &cluster{client: to, timeout: opts.timeout(), role: errTarget},
		topics: map[string]*topic{}, left: map[string]bool{}, committed: map[string]offsets{}, noted: map[string]bool{},
		granted: map[rule]bool{},
	}
}

func (r *run) execute(ctx context.Context) error {
	var err error
	switch {
	case r.opts.Follow:
		err = r.follow(ctx)
	case r.opts.CutOver:
		if err = r.cutOver(ctx); err == nil {
			err = r.retry(ctx, r.requireNoLateRecords)
		}
	default:
		if err = r.pass(ctx, true); err == nil {
			err = r.requireNoneTakenOver()
		}
	}
	if err != nil {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), exitTimeout)
		defer cancel()
		_ = r.save(last) // which only spares the next run some verifying
	}
	return err
}

func (r *run) follow(ctx context.Context) error {
	var lastFull time.Time
	for {
		full := time.Since(lastFull) >= fullPassInterval
		if err := r.pass(ctx, full); err != nil {
			return err
		}
		if full {
			lastFull = time.Now()
		}
		if len(r.topics) == 0 && len(r.left) > 0 {
			return nil
		}
		r.following = true
		r.showProgress(CaughtUp)
		if !syncx.Sleep(ctx, passInterval) {
			return ctx.Err()
		}
	}
}

// pass brings the target up to date. Unless it is full or finds a new topic, it leaves out what
// seldom changes.
func (r *run) pass(ctx context.Context, full bool) error {
	began := time.Now()
	if err := r.retry(ctx, r.discover); err != nil {
		return err
	}
	full = full || slices.ContainsFunc(r.sortedTopics(), func(t *topic) bool { return !t.claimed })
	if full {
		if err := r.steps(ctx, r.copyACLs, r.readSettings, r.createTopics, r.claimTopics, r.confirmEmpty, r.copySettings); err != nil {
			return err
		}
	}
	var groups []*group
	readGroups := func(ctx context.Context) (err error) {
		groups, err = r.readGroups(ctx)
		return err
	}
	commitGroups := func(ctx context.Context) error { return r.commitGroups(ctx, groups) }
	if err := r.steps(ctx, r.createTopics, readGroups, r.copyBatches, commitGroups, r.verify); err != nil {
		return err
	}
	r.noteCaughtUp(began)
	if !full {
		return nil
	}
	return r.steps(ctx, r.copyGroupSettings, r.saveOrYield)
}

// A step is a part of a pass that can be repeated.
type step func(context.Context) error

func (r *run) steps(ctx context.Context, all ...step) error {
	for _, s := range all {
		if err := r.retry(ctx, s); err != nil {
			return err
		}
	}
	return nil
}

// retry repeats a step for as long as its failures may pass, and it gets somewhere now and then.
func (r *run) retry(ctx context.Context, s step) error {
	done := func() int64 { return r.copied.Load() + r.verified.Load() }
	since, before := time.Now(), done()
	for delay := 10 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		err := s(ctx)
		switch {
		case err != nil && ctx.Err() != nil:
			return ctx.Err()
		case !isTransient(err):
			return err
		case done() > before:
			since, before = time.Now(), done()
		case time.Since(since) < r.opts.timeout():
		case !r.following:
			return fmt.Errorf("%w for %v: %w", ErrStalled, r.opts.timeout(), err)
		default:
			r.note("no progress since %s, and still trying: %v", since.Format(time.DateTime), err)
			r.showProgress(Copying)
		}
		if !syncx.Sleep(ctx, delay) {
			return ctx.Err()
		}
	}
}

// transientError is a failure that may pass.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

func transientf(format string, args ...any) error { return transientError{fmt.Errorf(format, args...)} }

func isTransient(err error) bool {
	_, is := errors.AsType[transientError](err)
	return is
}

// worse returns the error that should decide what happens next: a lasting one, or else the first.
func worse(a, b error) error {
	if a == nil || isTransient(a) && b != nil && !isTransient(b) {
		return b
	}
	return a
}

func (r *run) requireNoneTakenOver() error {
	if len(r.takenOver) > 0 {
		return fmt.Errorf("%w topic %q", ErrTakenOver, r.takenOver[0])
	}
	return nil
}

func (r *run) sortedTopics() []*topic {
	topics := make([]*topic, 0, len(r.topics))
	for _, name := range slices.Sorted(maps.Keys(r.topics)) {
		topics = append(topics, r.topics[name])
	}
	return topics
}

// partitions returns, in order, those for which wanted is true.
func (r *run) partitions(wanted func(*partition) bool) (found []*partition) {
	for _, t := range r.sortedTopics() {
		for _, p := range t.partitions {
			if wanted(p) {
				found = append(found, p)
			}
		}
	}
	return found
}

func (r *run) allPartitions() []*partition {
	return r.partitions(func(*partition) bool { return true })
}
