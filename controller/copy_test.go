package controller_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

// A tappedStore takes small transactions, and passes each to onCommit.
type tappedStore struct {
	*local.Store
	onCommit func(txn controller.Txn, commit func() error) error
}

func (tappedStore) Limits() controller.Limits {
	return controller.Limits{Conditions: 16, Writes: 8, Bytes: 1 << 20}
}

func (s tappedStore) Commit(ctx context.Context, txn controller.Txn) (versions []controller.Version, err error) {
	err = s.onCommit(txn, func() (err error) {
		versions, err = s.Store.Commit(ctx, txn)
		return err
	})
	return versions, err
}

// stoppedCluster returns a store that has a key of every kind, and each key ever put in it.
func stoppedCluster(t *testing.T) (store *local.Store, keys []string) {
	written := make(chan []controller.Write, 1000)
	store = local.New()
	c := fakecluster.New(t, tappedStore{store, func(txn controller.Txn, commit func() error) error {
		written <- txn.Then
		return commit()
	}})
	c.Start(1, 2, 3)
	ctx, b := c.Context(), c.Broker(1)
	_, err := b.CreateTopics(ctx, []controller.TopicSpec{
		{Name: "t", Assignment: []ids{{1}, {2}}, Settings: map[string]string{"retention.ms": "1"}}, {Name: "gone", Assignment: []ids{{1, 3}}},
	}, controller.AdminOptions{})
	require.NoError(t, err)
	errs, err := b.AlterSettings(ctx, []controller.SettingsChange{
		{Group: "a/b", Edits: []controller.Edit{{Name: "share.auto.offset.reset", Value: "earliest"}}},
	}, controller.AdminOptions{})
	require.NoError(t, errors.Join(append(errs, err)...))
	_, err = b.NextProducerID(ctx)
	require.NoError(t, err)
	_, err = store.Commit(ctx, controller.Txn{Then: []controller.Write{
		{Key: "/config/brokers/<default>", Value: []byte(`{"version":1,"config":{"log.retention.ms":"5"}}`)},
	}})
	require.NoError(t, err)
	require.NoError(t, c.Broker(3).Close())
	_, err = b.DeleteTopics(ctx, []controller.TopicRef{{Name: "gone"}}) // which broker 3 has yet to remove
	require.NoError(t, err)
	require.NoError(t, errors.Join(c.Broker(2).Close(), b.Close()))

	putKey(t, store, controller.Write{Key: "/admin/delete_topics/t", Value: []byte("asked while stopped")})

	keys = []string{"/config/brokers/<default>", "/admin/delete_topics/t"}
	for len(written) > 0 {
		for _, w := range <-written {
			keys = append(keys, w.Key)
		}
	}
	return store, keys
}

// valuesOf leaves out keys that are empty, which are only directories.
func valuesOf(t *testing.T, store controller.Store, keys []string) map[string]string {
	entries, err := store.Get(t.Context(), keys...)
	require.NoError(t, err)
	values := map[string]string{}
	for _, e := range entries {
		if len(e.Value) > 0 {
			values[e.Key] = string(e.Value)
		}
	}
	return values
}

func putKey(t *testing.T, store controller.Store, w controller.Write) {
	_, err := store.Commit(t.Context(), controller.Txn{Then: []controller.Write{w}})
	require.NoError(t, err)
}

func TestCopyTakesEveryKeyWhereverItIsInterrupted(t *testing.T) {
	source, keys := stoppedCluster(t)
	want := valuesOf(t, source, keys)
	for _, key := range []string{"/brokers/topics/t/partitions/1/state", "/state/settings/<default>", "/latest_producer_id_block", "/brokers/epochs/3"} {
		require.Contains(t, want, key)
	}
	errCut := errors.New("cut")
	for n, whole := 1, false; !whole; n++ {
		target, commits := local.New(), 0
		err := controller.Copy(t.Context(), tappedStore{target, func(_ controller.Txn, commit func() error) error {
			err := commit()
			if commits++; commits == n {
				return errCut
			}
			return err
		}}, source)
		require.ErrorIs(t, err, errCut)

		if whole = valuesOf(t, target, keys)["/cluster/id"] == want["/cluster/id"]; !whole {
			_, err := fakecluster.New(t, target).Launch(4, fakecluster.NewDisk())
			require.ErrorContains(t, err, "unfinished copy")
			require.ErrorContains(t, controller.Copy(t.Context(), local.New(), target), "unfinished copy")
		}
		require.NoError(t, controller.Copy(t.Context(), target, source))
		require.Equal(t, want, valuesOf(t, target, keys), "after %d commits", n)
	}
}

func TestCopyNoticesASourceThatChanges(t *testing.T) {
	source, keys := stoppedCluster(t)
	target := local.New()
	err := controller.Copy(t.Context(), tappedStore{target, func(_ controller.Txn, commit func() error) error {
		putKey(t, source, controller.Write{Key: "/brokers/epochs/3", Delete: true})
		return commit()
	}}, source)
	require.ErrorContains(t, err, "it changed meanwhile")
	require.NoError(t, controller.Copy(t.Context(), target, source))
	require.Equal(t, valuesOf(t, source, keys), valuesOf(t, target, keys))
}

func TestACopyThatIsOvertakenWritesNoMore(t *testing.T) {
	source, keys := stoppedCluster(t)
	target, commits := local.New(), 0
	err := controller.Copy(t.Context(), tappedStore{target, func(_ controller.Txn, commit func() error) error {
		if commits++; commits == 2 {
			require.NoError(t, controller.Copy(t.Context(), target, source))
		}
		return commit()
	}}, source)
	require.ErrorContains(t, err, "another copy into it has begun")
	require.Equal(t, valuesOf(t, source, keys), valuesOf(t, target, keys))
}

func TestCopyRefusesAndChangesNothing(t *testing.T) {
	source, keys := stoppedCluster(t)
	other, _ := stoppedCluster(t)
	live, used, nameless := local.New(), local.New(), local.New()
	fakecluster.New(t, live).Start(7)
	require.NoError(t, errors.Join(controller.Copy(t.Context(), used, source), controller.Copy(t.Context(), nameless, other)))
	putKey(t, used, controller.Write{Key: "/controller_epoch", Value: []byte("99")})
	putKey(t, nameless, controller.Write{Key: "/cluster/id", Delete: true})

	for want, stores := range map[string]struct{ target, source controller.Store }{
		"the source: it holds no cluster":     {local.New(), local.New()},
		"the source: it has live brokers (7)": {local.New(), live},
		"the target: it holds cluster":        {other, source},
		"one of the two has been used since":  {used, source},
		"it has a cluster's keys, though no":  {nameless, source},
	} {
		before := valuesOf(t, stores.target, keys)
		require.ErrorContains(t, controller.Copy(t.Context(), stores.target, stores.source), want)
		require.Equal(t, before, valuesOf(t, stores.target, keys))
	}
}
