package broker_test

import (
	"context"
	"fmt"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

// watch returns a function that takes the next n changes, or an error.
func (table kv) watch(prefix string) func(n int) ([]string, error) {
	next, stop := iter.Pull2(table.Watch(within(table.t, time.Hour), []byte(prefix)))
	table.t.Cleanup(stop)
	return func(n int) (changes []string, err error) {
		for range n {
			c, err, _ := next()
			if err != nil {
				return changes, err
			}
			changes = append(changes, map[broker.ChangeKind]string{
				broker.KeyPut: fmt.Sprintf("%s=%s", c.Key, c.Value), broker.KeyDeleted: fmt.Sprintf("-%s@%d", c.Key, c.Offset), broker.CaughtUp: "caught up",
			}[c.Kind])
		}
		return changes, nil
	}
}

func requireChanges(t *testing.T, take func(int) ([]string, error), want ...string) {
	t.Helper()
	got, err := take(len(want))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestWatchGivesCurrentValuesAndThenChangesThroughAFailover(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(3))
		table.put("a/2", "old")
		table.put("a/1", "one")
		table.put("a/gone", "v")
		table.put("b", "other")
		table.put("a/2", "two")
		table.delete("a/gone")
		require.Equal(t, []string{"a/1=one", "a/2=two"}, table.list("a/"))
		take := table.watch("a/")
		requireChanges(t, take, "a/1=one")
		table.put("a/2", "three")
		table.put("b", "ignored")
		table.delete("a/gone")
		table.delete("a/1")
		requireChanges(t, take, "a/2=two", "caught up", "a/2=three", "-a/1@9")
		c.Crash(1)
		table.put("a/3", "")
		requireChanges(t, take, "a/3=")

		_, err := admin(c).DeleteTopic(t.Context(), "kv")
		require.NoError(t, err)
		_, err = take(1)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
	})
}

func TestWatchCoversEveryPartition(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "kv", Partitions: 3, Settings: map[string]string{"cleanup.policy": "compact"}})
		table := tableOn(t, c.Broker(1))
		take := table.watch("")
		for _, value := range []string{"current", "changed"} {
			for i := range 9 {
				table.put(fmt.Sprint(i), value)
			}
			got, err := take(9)
			require.NoError(t, err)
			require.ElementsMatch(t, table.list(""), got)
			if value == "current" {
				requireChanges(t, take, "caught up")
			}
		}
	})
}

func TestWatchThatFallsBehindCompactionMissesNoDeletion(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		for _, key := range []string{"deleted", "replaced", "same"} {
			table.put(key, "v")
		}
		take := table.watch("")
		requireChanges(t, take, "deleted=v", "replaced=v", "same=v", "caught up")
		table.delete("deleted")
		table.put("replaced", "skipped")
		table.put("replaced", "last")
		removeTombstones(c)
		require.Len(t, c.Read("kv")[0], 2)
		requireChanges(t, take, "-deleted@-1", "replaced=last")
		table.put("same", "next")
		requireChanges(t, take, "same=next")
	})
}

func TestListMissesNoKeyThatCompactionMovesMeanwhile(t *testing.T) {
	var armed atomic.Bool
	resume := new(chan struct{})
	holdFirstFetch := func(cfg *broker.Config) {
		cfg.Intercept = func(_ context.Context, r broker.Request) broker.Verdict {
			if r.Body.Key() == kmsg.Fetch.Int16() && armed.Swap(false) {
				<-*resume
			}
			return broker.Verdict{}
		}
	}
	inTableCluster(t, brokertest.Config{Configure: holdFirstFetch}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		table.put("k", "old")
		*resume = make(chan struct{})
		armed.Store(true)
		var listed []broker.Record
		listing := inBackground(func() (_ int64, err error) {
			listed, err = table.List(t.Context(), nil)
			return 0, err
		})
		synctest.Wait()
		require.False(t, armed.Load())
		table.put("k", "new")
		c.Compact("kv")
		close(*resume)
		require.NoError(t, (<-listing).err)
		require.Equal(t, []string{"new"}, valuesOf(listed))
	})
}

func TestAChangeKindPrintsItsName(t *testing.T) {
	require.Equal(t, "[KeyPut KeyDeleted CaughtUp ChangeKind(0)]", fmt.Sprint([]broker.ChangeKind{broker.KeyPut, broker.KeyDeleted, broker.CaughtUp, 0}))
}
