package coordinator_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

// confirming is a journal whose Confirm the test supplies. Without that it succeeds.
type confirming struct {
	moody
	calls   atomic.Int32
	confirm atomic.Pointer[func(context.Context) error]
}

func (j *confirming) Confirm(ctx context.Context) error {
	j.calls.Add(1)
	if confirm := j.confirm.Load(); confirm != nil {
		return (*confirm)(ctx)
	}
	return nil
}

func (j *confirming) confirmWith(confirm func(context.Context) error) { j.confirm.Store(&confirm) }

func neverConfirm(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func errorOf[T any](_ T, err error) error { return err }

// answersWithoutAWrite returns, by name, requests that the coordinator can answer from memory.
func answersWithoutAWrite(ctx context.Context, c *coordinator.Coordinator, member coordinator.Membership) map[string]func() error {
	stranger := coordinator.Membership{Group: member.Group, MemberID: "stranger", Generation: member.Generation}
	newcomer := joinRequest("other")
	newcomer.RequireMemberID = true
	return map[string]func() error{
		"offsets":              func() error { return errorOf(c.Offsets(ctx, member.Group, nil)) },
		"offsets of no group":  func() error { return errorOf(c.Offsets(ctx, "absent", nil)) },
		"describe":             func() error { return errorOf(c.Describe(ctx, member.Group)) },
		"describe no group":    func() error { return errorOf(c.Describe(ctx, "absent")) },
		"heartbeat":            func() error { return c.Heartbeat(ctx, member) },
		"stranger's heartbeat": func() error { return c.Heartbeat(ctx, stranger) },
		"sync again":           func() error { return errorOf(c.Sync(ctx, coordinator.SyncRequest{Membership: member})) },
		"join":                 func() error { return errorOf(c.Join(ctx, newcomer)) },
		"stranger's commit":    func() error { return errorOf(c.Commit(ctx, stranger, at(0, 1))) },
		"empty commit":         func() error { return errorOf(c.Commit(ctx, member)) },
		"stranger's leave":     func() error { return errorOf(c.Leave(ctx, member.Group, coordinator.Leaver{MemberID: "stranger"})) },
		"delete no group":      func() error { return c.Delete(ctx, "absent") },
		"delete no offsets":    func() error { return errorOf(c.DeleteOffsets(ctx, "absent", []brokerkit.TopicPartition{{Topic: "t"}})) },
	}
}

func TestNothingIsAnsweredWithoutConfirmation(t *testing.T) {
	for name, tc := range map[string]struct {
		confirm func(context.Context) error
		want    error
	}{
		"silence":  {neverConfirm, coordinator.ErrUnavailable},
		"replaced": {func(context.Context) error { return errors.New("replaced") }, coordinator.ErrNotCoordinator},
		"panic":    {func(context.Context) error { panic("broken") }, coordinator.ErrNotCoordinator},
	} {
		t.Run(name, func(t *testing.T) {
			withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
				j := new(confirming)
				c.Load(0, 1, j)
				member := joinAlone(t, c, "g")
				j.confirmWith(tc.confirm)
				var asking sync.WaitGroup
				for what, ask := range answersWithoutAWrite(t.Context(), c, member) {
					asking.Go(func() { assert.ErrorIs(t, ask(), tc.want, what) })
				}
				groups, err := c.List(t.Context())
				require.Empty(t, groups)
				require.Equal(t, name == "silence", errors.Is(err, coordinator.ErrUnavailable))
				asking.Wait()

				j.confirm.Store(nil)
				time.Sleep(time.Second)
				require.NoError(t, c.Heartbeat(t.Context(), member))
			})
		})
	}
}

func TestAHeartbeatDuringALoadNeedsConfirmation(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		j := &confirming{moody: moody{replayTime: time.Hour}}
		c.Load(0, 1, j)
		require.NoError(t, c.Heartbeat(t.Context(), coordinator.Membership{Group: "g"}))
		j.confirmWith(neverConfirm)
		require.ErrorIs(t, c.Heartbeat(t.Context(), coordinator.Membership{Group: "g"}), coordinator.ErrUnavailable)
	})
}

func TestACommitThatIsStoredNeedsNoConfirmation(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		j := new(confirming)
		c.Load(0, 1, j)
		require.NoError(t, commit(t.Context(), c, "g", at(0, 5)))
		require.Zero(t, j.calls.Load())
	})
}

func TestReadsShareTheNextConfirmationAndNotOneThatHasBegun(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		j, outcomes := new(confirming), make(chan error)
		j.confirmWith(func(context.Context) error { return <-outcomes })
		c.Load(0, 1, j)
		var answered atomic.Int32
		read := func() {
			assert.NoError(t, errorOf(c.Offsets(t.Context(), "g", nil)))
			answered.Add(1)
		}
		go read()
		synctest.Wait()
		for range 1000 {
			go read()
		}
		synctest.Wait()
		for _, want := range []int{1, 1001} {
			outcomes <- nil
			synctest.Wait()
			require.EqualValues(t, want, answered.Load())
		}
		require.EqualValues(t, 2, j.calls.Load())
	})
}

func TestARequestAboutManyGroupsConfirmsEachPartitionOnce(t *testing.T) {
	const partitions = 4
	withCoordinator(t, coordinator.Options{Partitions: func() int32 { return partitions }}, func(t *testing.T, c *coordinator.Coordinator) {
		var journals [partitions]confirming
		for i := range journals {
			c.Load(int32(i), 1, &journals[i])
		}
		journals[0].confirmWith(neverConfirm)
		journals[1].confirmWith(neverConfirm)
		began := time.Now()
		ctx := c.ShareConfirmation(t.Context())
		for i := range 100 {
			group := fmt.Sprint("g", i)
			if _, err := c.Offsets(ctx, group, nil); coordinator.PartitionFor(group, partitions) < 2 {
				require.ErrorIs(t, err, coordinator.ErrUnavailable)
			} else {
				require.NoError(t, err)
			}
		}
		require.Equal(t, 5*time.Second, time.Since(began), "on the bubble's clock, the partitions time out together")
		for i := range journals {
			require.EqualValues(t, 1, journals[i].calls.Load())
		}
	})
}

func TestUnloadingEndsTheWaitForConfirmation(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		j := new(confirming)
		j.confirmWith(neverConfirm)
		c.Load(0, 1, j)
		var reading sync.WaitGroup
		for range 2 { // one in the call that has begun, and one in the next
			reading.Go(func() { assert.ErrorIs(t, errorOf(c.Offsets(t.Context(), "g", nil)), coordinator.ErrNotCoordinator) })
			synctest.Wait()
		}
		c.Unload(0, 1)
		reading.Wait()
	})
}
