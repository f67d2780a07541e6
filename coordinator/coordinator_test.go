package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// moody is a journal that can be slow, fail, and limit the size of an append.
type moody struct {
	memory
	replayTime time.Duration
	badReplays atomic.Int32 // how many are yet to fail
	commits    chan error   // if not nil, each wait takes its outcome from here
	maxBytes   int
}

func (j *moody) Append(recs ...record.Record) (func(context.Context) error, error) {
	if batch, err := record.AppendBatch(nil, record.BatchOptions{}, recs...); err != nil || j.maxBytes > 0 && len(batch) > j.maxBytes {
		return nil, errors.Join(err, record.ErrTooLarge)
	}
	wait, err := j.memory.Append(recs...)
	if j.commits == nil {
		return wait, err
	}
	return func(ctx context.Context) error {
		select {
		case err := <-j.commits:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}, nil
}

// Replay reuses its buffer, as the interface allows.
func (j *moody) Replay(ctx context.Context) iter.Seq2[record.Record, error] {
	return func(yield func(record.Record, error) bool) {
		select {
		case <-time.After(j.replayTime):
		case <-ctx.Done():
			yield(record.Record{}, ctx.Err())
			return
		}
		if j.badReplays.Add(-1) >= 0 {
			yield(record.Record{}, errors.New("the disk is on fire"))
			return
		}
		var buf []byte
		for rec, err := range j.memory.Replay(ctx) {
			if rec.Value != nil {
				buf = append(buf[:0], rec.Value...)
				rec.Value = buf
			}
			if !yield(rec, err) {
				return
			}
			clear(buf)
		}
	}
}

// withCoordinator runs a test in a bubble, which fails if Close leaves a goroutine behind.
func withCoordinator(t *testing.T, opts coordinator.Options, test func(*testing.T, *coordinator.Coordinator)) {
	synctest.Test(t, func(t *testing.T) {
		c := coordinator.New(opts)
		defer c.Close()
		test(t, c)
	})
}

func joinRequest(group string) coordinator.JoinRequest {
	return coordinator.JoinRequest{
		Group: group, SessionTimeout: 10 * time.Second, RebalanceTimeout: time.Minute,
		ProtocolType: "workers", Protocols: []coordinator.Protocol{{Name: "p", Metadata: []byte("metadata")}},
	}
}

func joinAlone(t *testing.T, c *coordinator.Coordinator, group string) coordinator.Membership {
	t.Helper()
	joined, err := c.Join(t.Context(), joinRequest(group))
	require.NoError(t, err)
	_, err = c.Sync(t.Context(), coordinator.SyncRequest{Membership: joined.Membership, Plan: map[string][]byte{joined.MemberID: []byte("share")}})
	require.NoError(t, err)
	return joined.Membership
}

func at(partition int, offset int64) coordinator.Offset {
	return coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: int32(partition)}, Offset: offset}
}

func commit(ctx context.Context, c *coordinator.Coordinator, group string, offsets ...coordinator.Offset) error {
	errs, err := c.Commit(ctx, coordinator.Standalone(group), offsets...)
	return errors.Join(append(errs, err)...)
}

func requireOffsets(t *testing.T, c *coordinator.Coordinator, want ...int64) {
	t.Helper()
	offsets, err := c.Offsets(t.Context(), "g", nil)
	require.NoError(t, err)
	var got []int64
	for _, o := range offsets {
		got = append(got, o.Offset)
	}
	require.Equal(t, want, got)
}

// inBackground starts f, lets it run until it blocks, and returns a channel for its error.
func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	synctest.Wait()
	return done
}

func TestTheFirstJoinTakesNoTime(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		start := time.Now()
		c.Load(0, 0, new(memory))
		joinAlone(t, c, "g")
		require.Zero(t, time.Since(start))
	})
}

func TestSessionsExpireOnTime(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		silent := joinAlone(t, c, "g")
		time.Sleep(8 * time.Second)
		require.NoError(t, c.Heartbeat(t.Context(), silent))

		start := time.Now()
		joined, err := c.Join(t.Context(), joinRequest("g"))
		require.NoError(t, err)
		require.Equal(t, 10*time.Second, time.Since(start))
		require.Len(t, joined.Members, 1)
		require.ErrorIs(t, c.Heartbeat(t.Context(), silent), coordinator.ErrUnknownMember)
	})
}

func TestOffsetsExpireAfterSevenDays(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := new(memory)
		c.Load(0, 0, journal)
		require.NoError(t, commit(t.Context(), c, "g", at(0, 5)))
		time.Sleep(7*24*time.Hour - time.Second)
		requireOffsets(t, c, 5)
		time.Sleep(2 * time.Second)
		requireOffsets(t, c)

		c.Load(0, 1, journal)
		groups, err := c.List(t.Context())
		require.NoError(t, err)
		require.Empty(t, groups)
	})
}

func TestAGroupIsServedByItsPartitionOnly(t *testing.T) {
	opts := coordinator.Options{Partitions: func() int32 { return 50 }}
	withCoordinator(t, opts, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(12, 0, new(memory))
		require.NoError(t, commit(t.Context(), c, "test-group", at(0, 1)))
		require.ErrorIs(t, commit(t.Context(), c, "groupé", at(0, 1)), coordinator.ErrNotCoordinator)

		c.Load(6, 0, new(memory))
		joinAlone(t, c, "groupé")
		groups, err := c.List(t.Context())
		require.NoError(t, err)
		require.Equal(t, []coordinator.Summary{
			{Group: "groupé", State: coordinator.Stable, ProtocolType: "workers", Generation: 1},
			{Group: "test-group", State: coordinator.Empty},
		}, groups)
	})
}

func TestPartitionForIsKafkasHash(t *testing.T) {
	for group, want := range map[string]int32{"test-group": 12, "groupé": 6, "组": 2, "g😀": 32, "polygenelubricants": 0, "": 0} {
		assert.Equal(t, want, coordinator.PartitionFor(group, 50), group)
	}
	assert.EqualValues(t, -1, coordinator.PartitionFor("g", 0))
}

func TestLoadsAndUnloadsAreOrderedByEpoch(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 5, new(memory))
		require.NoError(t, commit(t.Context(), c, "g", at(0, 1)))
		c.Unload(0, 4)
		c.Load(0, 4, new(memory))
		c.Load(0, 5, new(memory))
		requireOffsets(t, c, 1)

		c.Unload(0, 7)
		c.Load(0, 6, new(memory))
		require.ErrorIs(t, commit(t.Context(), c, "g", at(0, 2)), coordinator.ErrNotCoordinator)

		c.Drop(0)
		c.Load(0, 0, new(memory))
		requireOffsets(t, c)

		c.Close()
		c.Load(0, 1, new(memory))
		require.ErrorIs(t, commit(t.Context(), c, "g", at(0, 3)), coordinator.ErrNotCoordinator)
	})
}

func TestAPartitionThatComesBackHasTheLastCommitAndNothingStale(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, here *coordinator.Coordinator) {
		journal := new(moody)
		here.Load(0, 0, journal)
		require.NoError(t, commit(t.Context(), here, "g", at(0, 1), at(1, 1)))
		member := joinAlone(t, here, "stable")
		here.Unload(0, 1)

		there := coordinator.New(coordinator.Options{})
		there.Load(0, 1, journal)
		for offset := range int64(5000) {
			require.NoError(t, commit(t.Context(), there, "g", at(0, offset)))
		}
		_, err := there.DeleteOffsets(t.Context(), "g", []brokerkit.TopicPartition{at(1, 0).TopicPartition})
		require.NoError(t, err)
		there.Close()

		here.Load(0, 2, journal)
		requireOffsets(t, here, 4999)
		share, err := here.Sync(t.Context(), coordinator.SyncRequest{Membership: member})
		require.NoError(t, err)
		require.Equal(t, "share", string(share.Assignment))
	})
}

func TestTheLastCommitIsFoundAtTheEndOfALongLog(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		l, err := log.Open("groups", log.Options{FS: vfs.NewMem(), SegmentBytes: 1 << 20, SyncRecords: log.SyncNever})
		require.NoError(t, err)
		defer l.Close()
		c.Load(0, 0, onDisk{l})
		for offset := range int64(1000) {
			o := at(0, offset)
			o.Metadata = strings.Repeat("m", 4000)
			require.NoError(t, commit(t.Context(), c, "g", o))
		}
		c.Load(0, 1, onDisk{l})
		requireOffsets(t, c, 999)
	})
}

func TestUnloadSendsWaitingRequestsElsewhere(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, &moody{commits: make(chan error)})
		_, err := c.Join(t.Context(), joinRequest("g"))
		require.NoError(t, err)
		joining := inBackground(func() error { _, err := c.Join(t.Context(), joinRequest("g")); return err })
		committing := inBackground(func() error { return commit(t.Context(), c, "other", at(0, 1)) })

		c.Unload(0, 1)
		require.ErrorIs(t, <-joining, coordinator.ErrNotCoordinator)
		require.ErrorIs(t, <-committing, coordinator.ErrNotCoordinator)
	})
}

func TestRequestsWaitBrieflyForASlowReplay(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := &moody{}
		c.Load(0, 0, journal)
		require.NoError(t, commit(t.Context(), c, "g", at(0, 1), coordinator.Offset{Offset: 2}))

		journal.replayTime = 3500 * time.Millisecond
		c.Load(0, 1, journal)
		c.ForgetTopic("t", brokerkit.TopicID{})
		require.ErrorIs(t, commit(t.Context(), c, "g", at(0, 9)), coordinator.ErrLoading)
		_, err := c.List(t.Context())
		require.ErrorIs(t, err, coordinator.ErrLoading)
		require.NoError(t, c.Heartbeat(t.Context(), coordinator.Membership{Group: "g", MemberID: "anyone"}))
		requireOffsets(t, c, 2)
	})
}

func TestAFailedReplayIsExplainedAndRetried(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := new(moody)
		journal.badReplays.Store(3)
		c.Load(0, 0, journal)
		err := commit(t.Context(), c, "g", at(0, 1))
		require.ErrorIs(t, err, coordinator.ErrNotCoordinator)
		require.ErrorContains(t, err, "the disk is on fire")
		time.Sleep(time.Second)
		require.NoError(t, commit(t.Context(), c, "g", at(0, 1)))
	})
}

func TestAWriteOfUnknownFateIsSettledByTheJournal(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := &moody{commits: make(chan error)}
		c.Load(0, 0, journal)
		committing := inBackground(func() error { return commit(t.Context(), c, "g", at(0, 1)) })
		journal.records = nil
		journal.commits <- errors.New("the sync failed")
		require.ErrorIs(t, <-committing, coordinator.ErrNotCoordinator)
		time.Sleep(time.Second)
		requireOffsets(t, c)
	})
}

func TestACallStopsWaitingWhenItsContextEnds(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, &moody{commits: make(chan error)})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, commit(ctx, c, "g", at(0, 1)), context.DeadlineExceeded)
		require.ErrorIs(t, commit(t.Context(), c, "g", at(0, 1)), coordinator.ErrUnavailable)
	})
}

func TestAGroupLargerThanABatchCanBeDeleted(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := &moody{maxBytes: 100 << 10}
		c.Load(0, 0, journal)
		var offsets []coordinator.Offset
		for partition := range 20_000 {
			offsets = append(offsets, at(partition, 1))
		}
		require.ErrorIs(t, commit(t.Context(), c, "g", offsets...), coordinator.ErrTooLarge)
		for ; len(offsets) > 0; offsets = offsets[1000:] {
			require.NoError(t, commit(t.Context(), c, "g", offsets[:1000]...))
		}
		require.NoError(t, c.Delete(t.Context(), "g"))

		c.Load(0, 1, journal)
		_, err := c.Describe(t.Context(), "g")
		require.ErrorIs(t, err, coordinator.ErrGroupNotFound)
	})
}

// A string that overflows its length would be encoded as a nil value, which deletes.
func TestNamesTooLongToStoreAreRefused(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxMetadataBytes: 1 << 20}, func(t *testing.T, c *coordinator.Coordinator) {
		journal := new(memory)
		c.Load(0, 0, journal)
		long := strings.Repeat("x", 1<<15)
		require.ErrorIs(t, commit(t.Context(), c, long, at(0, 1)), coordinator.ErrInvalidGroupID)
		require.ErrorIs(t, commit(t.Context(), c, "g", coordinator.Offset{Metadata: long}), coordinator.ErrMetadataTooLarge)
		require.ErrorIs(t, commit(t.Context(), c, "g", coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: long}}), coordinator.ErrInvalidRequest)

		req := joinRequest("g")
		req.InstanceID = long
		_, err := c.Join(t.Context(), req)
		require.ErrorIs(t, err, coordinator.ErrInvalidRequest)

		req.InstanceID = long[1:]
		joined, err := c.Join(t.Context(), req)
		require.NoError(t, err)
		_, err = c.Sync(t.Context(), coordinator.SyncRequest{Membership: joined.Membership})
		require.NoError(t, err)
		c.Load(0, 1, journal)
		require.NoError(t, c.Heartbeat(t.Context(), joined.Membership))
	})
}

func TestUnusedMemberIDsAreBounded(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxGroupSize: 1}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		req := joinRequest("g")
		req.RequireMemberID = true
		for range 1001 {
			_, err := c.Join(t.Context(), req)
			require.ErrorIs(t, err, coordinator.ErrMemberIDRequired)
		}
		_, err := c.Join(t.Context(), req)
		require.ErrorIs(t, err, coordinator.ErrGroupFull)
	})
}

func TestNoMemoryIsSharedWithCallers(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		req, planned := joinRequest("g"), []byte("share")
		joined, err := c.Join(t.Context(), req)
		require.NoError(t, err)
		share, err := c.Sync(t.Context(), coordinator.SyncRequest{Membership: joined.Membership, Plan: map[string][]byte{joined.MemberID: planned}})
		require.NoError(t, err)
		for _, b := range [][]byte{req.Protocols[0].Metadata, joined.Members[0].Metadata, planned, share.Assignment} {
			clear(b)
		}
		for range 2 {
			d, err := c.Describe(t.Context(), "g")
			require.NoError(t, err)
			require.Equal(t, "metadata share", fmt.Sprintf("%s %s", d.Members[0].Metadata, d.Members[0].Assignment))
			clear(d.Members[0].Metadata)
			clear(d.Members[0].Assignment)
		}
	})
}

func TestConcurrentCommitsSurviveReloads(t *testing.T) {
	c, journal := coordinator.New(coordinator.Options{}), new(memory)
	defer c.Close()
	c.Load(0, 0, journal)
	var committers sync.WaitGroup
	var epoch atomic.Int32
	for partition := range 4 {
		committers.Go(func() {
			for offset := int64(1); offset <= 200; {
				if commit(t.Context(), c, "g", at(partition, offset)) != nil {
					continue
				}
				if offset++; offset%50 == 0 {
					c.Load(0, epoch.Add(1), journal)
				}
			}
		})
	}
	committers.Wait()
	requireOffsets(t, c, 200, 200, 200, 200)
}

func BenchmarkCommit(b *testing.B) {
	c := coordinator.New(coordinator.Options{})
	defer c.Close()
	c.Load(0, 0, new(memory))
	b.ReportAllocs()
	for b.Loop() {
		if err := commit(b.Context(), c, "g", at(0, 1)); err != nil {
			b.Fatal(err)
		}
	}
}
