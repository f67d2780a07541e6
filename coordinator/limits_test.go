package coordinator_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/record"
)

// askForID returns nil if the group gives out a member id.
func askForID(ctx context.Context, c *coordinator.Coordinator, group string) error {
	req := joinRequest(group)
	req.RequireMemberID = true
	if _, err := c.Join(ctx, req); !errors.Is(err, coordinator.ErrMemberIDRequired) {
		return err
	}
	return nil
}

// rebalanceAlone takes a group's only member through a generation and a commit.
func rebalanceAlone(ctx context.Context, c *coordinator.Coordinator, who coordinator.Membership, metadata, share []byte) error {
	req := joinRequest(who.Group)
	req.MemberID, req.Protocols[0].Metadata = who.MemberID, metadata
	joined, err := c.Join(ctx, req)
	if err != nil {
		return err
	}
	if _, err := c.Sync(ctx, coordinator.SyncRequest{Membership: joined.Membership, Plan: map[string][]byte{joined.MemberID: share}}); err != nil {
		return err
	}
	return commitAs(ctx, c, joined.Membership)
}

// untilRefused returns how many tries succeed.
func untilRefused(t *testing.T, try func(i int) error) int {
	t.Helper()
	for i := range 1_000_000 {
		if err := try(i); err != nil {
			require.ErrorIs(t, err, coordinator.ErrLimit)
			return i
		}
	}
	require.Fail(t, "nothing was refused")
	return 0
}

func TestGroupsAreLimitedAcrossPartitions(t *testing.T) {
	var logged bytes.Buffer
	opts := coordinator.Options{MaxGroups: 8, Partitions: func() int32 { return 2 }, Logger: slog.New(slog.NewTextHandler(&logged, nil))}
	withCoordinator(t, opts, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		c.Load(1, 0, new(memory))
		create := func(i int) error { return commit(t.Context(), c, strconv.Itoa(i), at(0, 1)) }
		require.Equal(t, 8, untilRefused(t, create))
		require.EqualError(t, askForID(t.Context(), c, "new"), "coordinator: over a limit: the limit is 8 groups, and this would add 1 to 8")
		require.Equal(t, 1, strings.Count(logged.String(), "over a limit"))
		joinAlone(t, c, "0")

		require.NoError(t, c.Delete(t.Context(), "1"))
		require.NoError(t, create(9))
		c.Unload(1, 1)
		require.Equal(t, 4, untilRefused(t, func(i int) error { return create(200 + 2*i) }))
	})
}

func TestMembersAreLimitedAcrossGroupsWithThoseOnlyInvited(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxMembers: 8}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		old := joinAlone(t, c, "old")
		require.Equal(t, 7, untilRefused(t, func(i int) error { return askForID(t.Context(), c, strconv.Itoa(i)) }))
		require.Equal(t, 2, untilRefused(t, func(int) error { return askForID(t.Context(), c, "0") }), "groups that exist go a quarter further")
		require.NoError(t, rebalanceAlone(t.Context(), c, old, []byte("more metadata"), []byte("a larger share")))

		time.Sleep(11 * time.Second)
		joinAlone(t, c, "new")
	})
}

func TestOnlyNewOffsetsAreRefusedAtTheLimit(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxOffsets: 4}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		require.NoError(t, commit(t.Context(), c, "g", at(0, 1), at(1, 1), at(2, 1), at(3, 1)))
		require.ErrorIs(t, commit(t.Context(), c, "new", at(0, 1)), coordinator.ErrLimit)
		_, err := c.Describe(t.Context(), "new")
		require.ErrorIs(t, err, coordinator.ErrGroupNotFound)

		errs, err := c.Commit(t.Context(), coordinator.Standalone("g"), at(4, 2), at(5, 2), at(0, 2))
		require.NoError(t, err)
		require.ErrorIs(t, errs[1], coordinator.ErrLimit)
		requireOffsets(t, c, 2, 1, 1, 1, 2)
	})
}

func TestMetadataAndPlansAreLimitedInBytes(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxBytes: 100_000}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		who := joinAlone(t, c, "g")
		require.NoError(t, commitAs(t.Context(), c, who))
		require.ErrorIs(t, rebalanceAlone(t.Context(), c, who, make([]byte, 150_000), nil), coordinator.ErrLimit)
		require.ErrorIs(t, rebalanceAlone(t.Context(), c, who, nil, make([]byte, 150_000)), coordinator.ErrLimit)
		require.NoError(t, rebalanceAlone(t.Context(), c, who, make([]byte, 120_000), nil))
		require.ErrorIs(t, askForID(t.Context(), c, "new"), coordinator.ErrLimit)
	})
}

func TestLoweringTheLimitsLosesNothingAndStopsNobody(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, before *coordinator.Coordinator) {
		journal := new(memory)
		before.Load(0, 0, journal)
		require.NoError(t, commit(t.Context(), before, "g", at(0, 1), at(1, 2), at(2, 3)))
		members := []coordinator.Membership{joinAlone(t, before, "a"), joinAlone(t, before, "b")}
		for _, who := range members {
			require.NoError(t, rebalanceAlone(t.Context(), before, who, nil, nil))
		}
		before.Close()

		c := coordinator.New(coordinator.Options{MaxGroups: 1, MaxMembers: 1, MaxOffsets: 1, MaxBytes: 1})
		defer c.Close()
		c.Load(0, 1, journal)
		requireOffsets(t, c, 1, 2, 3)
		require.NoError(t, commit(t.Context(), c, "g", at(0, 4)))
		for _, who := range members {
			require.NoError(t, rebalanceAlone(t.Context(), c, who, make([]byte, 500), make([]byte, 500)))
		}
	})
}

func TestALongRebalanceTimeoutIsCutShort(t *testing.T) {
	withCoordinator(t, coordinator.Options{MaxRebalanceTimeout: 5 * time.Second}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		joinAlone(t, c, "g")
		start := time.Now()
		joinAlone(t, c, "g")
		require.Equal(t, 5*time.Second, time.Since(start))
	})
}

func TestACommitIsMeasuredBeforeItIsEncoded(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		c.Load(0, 0, new(memory))
		err := commit(t.Context(), c, strings.Repeat("g", 32_000), make([]coordinator.Offset, 2000)...)
		require.ErrorIs(t, err, coordinator.ErrTooLarge)
		groups, err := c.List(t.Context())
		require.NoError(t, err)
		require.Empty(t, groups)
	})
}

// nowhere is a journal that holds no memory.
type nowhere struct{}

func (nowhere) Replay(context.Context) iter.Seq2[record.Record, error] {
	return func(func(record.Record, error) bool) {}
}

func (nowhere) Append(...record.Record) (func(context.Context) error, error) {
	return func(context.Context) error { return nil }, nil
}

func liveBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// A flood makes its ith request.
type flood func(ctx context.Context, c *coordinator.Coordinator, i int) error

// ofGroups makes groups of one member, which joins as change has it.
func ofGroups(change func(*coordinator.JoinRequest)) flood {
	return func(ctx context.Context, c *coordinator.Coordinator, i int) error {
		req := joinRequest(strconv.Itoa(i))
		change(&req)
		joined, err := c.Join(ctx, req)
		if err != nil {
			return err
		}
		_, err = c.Sync(ctx, coordinator.SyncRequest{Membership: joined.Membership})
		return errors.Join(err, commitAs(ctx, c, joined.Membership))
	}
}

func commitAs(ctx context.Context, c *coordinator.Coordinator, who coordinator.Membership) error {
	errs, err := c.Commit(ctx, who, at(0, 1))
	return errors.Join(append(errs, err)...)
}

func numerals(n int) (names []string) {
	for i := range n {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

var floods = map[string]flood{
	"groups":         ofGroups(func(*coordinator.JoinRequest) {}),
	"static members": ofGroups(func(r *coordinator.JoinRequest) { r.InstanceID = "i" }),
	"long names": ofGroups(func(r *coordinator.JoinRequest) {
		r.Group += strings.Repeat("g", 9000)
		r.ClientID, r.ProtocolType = strings.Repeat("c", 9000), strings.Repeat("t", 9000)
	}),
	"protocols": ofGroups(func(r *coordinator.JoinRequest) {
		for _, name := range numerals(900) {
			r.Protocols = append(r.Protocols, coordinator.Protocol{Name: name})
		}
	}),
	"topics": ofGroups(func(r *coordinator.JoinRequest) {
		r.ProtocolType, r.Protocols[0].Metadata = "consumer", (&kmsg.ConsumerMemberMetadata{Topics: numerals(900)}).AppendTo(nil)
	}),
	"member ids": func(ctx context.Context, c *coordinator.Coordinator, i int) error {
		return askForID(ctx, c, strconv.Itoa(i%10))
	},
	"offsets": func(ctx context.Context, c *coordinator.Coordinator, i int) error {
		o := at(i, 1)
		o.Metadata = strings.Repeat("m", 64)
		return commit(ctx, c, "g", o)
	},
	"offsets deleted again": func(ctx context.Context, c *coordinator.Coordinator, i int) error {
		offsets, partitions := make([]coordinator.Offset, 60), make([]brokerkit.TopicPartition, 60)
		for p := range offsets {
			offsets[p], partitions[p] = at(p, 1), at(p, 1).TopicPartition
		}
		if err := commit(ctx, c, strconv.Itoa(i), offsets...); err != nil {
			return err
		}
		_, err := c.DeleteOffsets(ctx, strconv.Itoa(i), partitions[1:])
		return err
	},
}

func TestNoFloodTakesMoreMemoryThanTheLimitAllows(t *testing.T) {
	const limit = 2 << 20
	for name, next := range floods {
		withCoordinator(t, coordinator.Options{MaxBytes: limit}, func(t *testing.T, c *coordinator.Coordinator) {
			c.Load(0, 0, nowhere{})
			before := liveBytes()
			n := untilRefused(t, func(i int) error { return next(t.Context(), c, i) })
			used := liveBytes() - before
			t.Logf("%s: %d took %.2f of the limit", name, n, float64(used)/limit)
			require.Less(t, used, int64(limit*3/2), name)
		})
	}
}
