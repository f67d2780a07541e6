package host_test

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/record"
)

const (
	leaseTime = time.Minute
	timeout   = 5 * time.Second
)

var (
	errNotCoordinator = errors.New("not the coordinator of this lease")
	errLoading        = errors.New("still loading this lease")
	errHeld           = errors.New("the lease is held")
	errJournal        = errors.New("the journal failed")
)

type lease struct {
	shard.LastAppend
	name, owner string
	expiry      shard.Timer
}

// leases is a whole coordinator of named leases that expire. A change is a lease's new owner,
// and an empty one deletes it.
type leases struct {
	*shard.Runtime[*lease, string]
	byName map[string]*lease
}

type write = shard.Write[*lease, string]

func newLeases(*slog.Logger, int32) *leases {
	ls := &leases{byName: map[string]*lease{}}
	ls.Runtime = shard.New(shard.Config[*lease, string]{
		Encode: func(l *lease, owner string) record.Record {
			return record.Record{Key: []byte(l.name), Value: []byte(owner)}
		},
		Apply:         ls.apply,
		CommitTimeout: timeout,
	})
	return ls
}

func (ls *leases) apply(l *lease, owner string) {
	if owner == "" {
		ls.StopTimer(&l.expiry)
		delete(ls.byName, l.name)
		ls.EntityDeleted()
		return
	}
	l.owner = owner
	ls.byName[l.name] = l
	l.expiry.Fire = func() { ls.revoke(l.name) }
	ls.SetTimer(&l.expiry, leaseTime)
}

func (ls *leases) Replay(rec record.Record) error {
	l := ls.byName[string(rec.Key)]
	if l == nil {
		l = &lease{name: string(rec.Key)}
	}
	ls.apply(l, string(rec.Value))
	return nil
}

func (ls *leases) Start() {
	for _, l := range ls.byName {
		ls.SetTimer(&l.expiry, leaseTime)
	}
}

func (*leases) End() {}

func (ls *leases) revoke(name string) {
	if l := ls.byName[name]; l != nil {
		ls.Submit(&write{Entity: l, Changes: []string{""}, Done: func(error) {}})
	}
}

// journal takes a second to commit, and as long to confirm.
type journal struct {
	mu         sync.Mutex
	records    []record.Record
	replayTime time.Duration
	// commitErr is the outcome of the next append, whose records are stored all the same.
	commitErr  error
	confirmErr error
	confirms   int
}

func (j *journal) Replay(ctx context.Context) iter.Seq2[record.Record, error] {
	j.mu.Lock()
	defer j.mu.Unlock()
	records := slices.Clone(j.records)
	return func(yield func(record.Record, error) bool) {
		syncx.Sleep(ctx, j.replayTime)
		for _, rec := range records {
			if !yield(rec, nil) {
				return
			}
		}
	}
}

func (j *journal) Append(recs ...record.Record) (func(context.Context) error, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, recs...)
	err := j.commitErr
	j.commitErr = nil
	return func(ctx context.Context) error {
		syncx.Sleep(ctx, time.Second)
		return errors.Join(err, ctx.Err())
	}, nil
}

func (j *journal) Confirm(ctx context.Context) error {
	syncx.Sleep(ctx, time.Second)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.confirms++
	return j.confirmErr
}

// fixture is a host of two partitions. The lease "b" is in partition 0, and "a" in 1.
type fixture struct {
	*host.Host[*leases]
	t            *testing.T
	errorReplies chan error
}

func run(t *testing.T, test func(*testing.T, fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{t: t, errorReplies: make(chan error, 10)}
		f.Host = host.New(host.Config[*leases]{
			NewMachine:        newLeases,
			Partitions:        func() int32 { return 2 },
			ConfirmTimeout:    timeout,
			ErrNotCoordinator: errNotCoordinator,
			ErrLoading:        errLoading,
			OnErrorReply:      func(_ string, err error) { f.errorReplies <- err },
			Entities:          "leases",
			Logger:            slog.New(slog.DiscardHandler),
		})
		defer f.Close()
		test(t, f)
	})
}

func (f fixture) acquire(name, owner string) error {
	_, err := host.CallWrite(f.t.Context(), f.Host, name, func(ls *leases, reply func(bool, error)) {
		if l := ls.byName[name]; l != nil {
			ls.Submit(&write{Entity: l, Done: shard.RefuseWith(reply, errHeld)})
			return
		}
		ls.Submit(&write{Entity: &lease{name: name}, Changes: []string{owner}, Done: shard.ReplyWith(reply, true)})
	}, func(wrote bool) bool { return wrote })
	return err
}

func (f fixture) names() []string {
	var names []string
	require.NoError(f.t, f.ReadAll(f.t.Context(), func(ls *leases) { names = slices.AppendSeq(names, maps.Keys(ls.byName)) }))
	slices.Sort(names)
	return names
}

func TestStateMovesWithItsJournal(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		j := &journal{}
		f.Load(1, 1, j)
		require.NoError(t, f.acquire("a", "x"))
		require.ErrorIs(t, f.acquire("b", "x"), errNotCoordinator)
		f.Unload(1, 2)
		require.ErrorIs(t, f.acquire("a", "y"), errNotCoordinator)

		f.Load(1, 3, j)
		f.Load(0, 1, &journal{})
		require.ErrorIs(t, f.acquire("a", "y"), errHeld)
		require.ErrorIs(t, <-f.errorReplies, errHeld)
		require.NoError(t, f.acquire("b", "y"))
		require.Equal(t, []string{"a", "b"}, f.names())
	})
}

func TestOlderEpochsAreIgnoredUntilADrop(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.Load(1, 5, &journal{})
		require.NoError(t, f.acquire("a", "x"))
		f.Unload(1, 4)
		f.Load(1, 4, &journal{})
		f.Load(1, 5, &journal{})
		require.Equal(t, []string{"a"}, f.names())
		f.Drop(1)
		f.Load(1, 0, &journal{})
		require.NoError(t, f.acquire("a", "y"))
	})
}

func TestTimersFireAndWriteWithoutARequest(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		j := &journal{}
		f.Load(1, 1, j)
		require.NoError(t, f.acquire("a", "x"))
		require.NoError(t, f.acquire("c", "x"))
		time.Sleep(leaseTime)
		require.Empty(t, f.names())
		require.Len(t, j.records, 4)
	})
}

func TestUnloadFailsAWaitingRequest(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.Load(1, 1, &journal{})
		time.AfterFunc(time.Second/2, func() { f.Unload(1, 2) })
		require.ErrorIs(t, f.acquire("a", "x"), errNotCoordinator)
	})
}

func TestAnUnknownOutcomeIsSettledByAReplay(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		f.Load(1, 1, &journal{commitErr: errJournal})
		err := f.acquire("a", "x")
		require.ErrorIs(t, err, errNotCoordinator)
		require.ErrorIs(t, err, errJournal)
		time.Sleep(time.Second)
		require.ErrorIs(t, f.acquire("a", "y"), errHeld)
	})
}

func TestABroadcastOutwaitsALongReplayAndARequestDoesNot(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		held := []record.Record{{Key: []byte("a"), Value: []byte("x")}, {Key: []byte("c"), Value: []byte("x")}}
		f.Load(1, 1, &journal{records: held, replayTime: 10 * time.Second})
		f.Broadcast(func(ls *leases) { ls.revoke("a") })
		require.ErrorIs(t, f.acquire("a", "y"), errLoading)
		require.NoError(t, f.Confirm(t.Context(), "a"))
		time.Sleep(10 * time.Second)
		require.Equal(t, []string{"c"}, f.names())
	})
}

func TestOnlyRepliesThatWroteNothingAreConfirmed(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		j := &journal{confirmErr: errJournal}
		f.Load(1, 1, j)
		require.NoError(t, f.acquire("a", "x"))
		require.Zero(t, j.confirms)
		require.ErrorIs(t, f.acquire("a", "y"), errNotCoordinator)
		require.Empty(t, f.names())
	})
}

func TestRequestsThatArriveDuringAConfirmationShareTheNext(t *testing.T) {
	run(t, func(t *testing.T, f fixture) {
		j := &journal{}
		f.Load(1, 1, j)
		require.NoError(t, f.acquire("a", "x"))
		var requests sync.WaitGroup
		for range 5 {
			requests.Go(func() { assert.ErrorIs(t, f.acquire("a", "y"), errHeld) })
			synctest.Wait()
		}
		requests.Wait()
		require.Equal(t, 2, j.confirms)
	})
}
