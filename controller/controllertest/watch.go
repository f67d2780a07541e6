package controllertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"strconv"
	"sync"
	"testing"

	"github.com/brokerkit/brokerkit/controller"
)

func watchNamesKey(t *testing.T, a, b client) {
	events := b.watch("/not/yet/there")
	for range 2 {
		for _, write := range []controller.Write{put("/not/yet/there", "1"), put("/not/yet/there", "2"), remove("/not")} {
			a.write(write)
			awaitNamed(t, events, "/not/yet/there")
		}
	}
}

func watchNamesChildren(t *testing.T, a, b client) {
	a.write(put("/p/old", ""), put("/p/other", ""))
	events := b.watch("/p")
	for _, write := range []controller.Write{
		put("/p/old", "changed"), put("/p/new", ""), put("/p/new", "changed"), remove("/p/old"), put("/p/old", "back"),
	} {
		a.write(put("/p/other/deep", ""), put("/p_sibling", ""), put("/p-sibling/x", ""))
		a.write(write)
		for _, key := range awaitNamed(t, events, write.Key) {
			if key != "/p" && path.Dir(key) != "/p" {
				t.Fatalf("a watch on /p named %s", key)
			}
		}
	}
}

func watchSeesSessionEnd(t *testing.T, a, b client) {
	session := a.session(longSession)
	a.commit(putEphemeral(session, "/ids/1", ""))
	events := b.watch("/ids")
	a.check(session.Close())
	awaitNamed(t, events, "/ids/1")
}

func watchesAreIndependent(t *testing.T, a, b client) {
	a.put("/p/k", "")
	ctx, cancel := context.WithCancel(b.context())
	if err := b.Watch(ctx, "/p", func(controller.WatchEvent) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Fatalf("a cancelled watch returned %v", err)
	}
	watches := []<-chan controller.WatchEvent{b.watch("/p"), b.watch("/p"), b.watch("/p/k")}
	for i := range 3 {
		a.put("/p/k", strconv.Itoa(i))
		for _, events := range watches {
			awaitNamed(t, events, "/p/k")
		}
	}
}

func stalledWatcher(t *testing.T, a, b client) {
	a.put("/p/first", "")
	events := b.watch("/p")
	a.put("/p/first", "stalls the watcher")
	unreported := map[string]bool{}
	var writes []controller.Write
	for i := range 5000 {
		writes = append(writes, put("/p/"+strconv.Itoa(i), ""))
		unreported[writes[i].Key] = true
	}
	b.write(writes...)
	for len(unreported) > 0 {
		event := receive(t, events, "the rest of the keys, or a resync")
		if event.Resync {
			clear(unreported)
		}
		for _, key := range event.Keys {
			delete(unreported, key)
		}
	}
}

func watcherConverges(t *testing.T, a, b client) {
	view := b.mirror("/p")
	for round := range 3 {
		race(a, b, func(ctx context.Context, store controller.Store, racer int) error {
			rng := rand.New(rand.NewPCG(uint64(round), uint64(racer)))
			for step := range 10 {
				key := "/p/" + strconv.Itoa(rng.IntN(5))
				write := put(key, fmt.Sprint(round, racer, step))
				if rng.IntN(3) == 0 {
					write = remove([]string{key, key, key, "/p"}[rng.IntN(4)])
				}
				if _, err := store.Commit(ctx, controller.Txn{Then: []controller.Write{write}}); err != nil {
					return err
				}
			}
			return nil
		})
		view.await(t, a.list("/p"))
	}
}

// A mirror is the children of a key as a controller would know them, reading only
// what its watch tells it to.
type mirror struct {
	mu     sync.Mutex
	values map[string]string
}

func (c client) mirror(parent string) *mirror {
	m := &mirror{values: map[string]string{}}
	background(c.t, func(ctx context.Context) {
		_ = c.Watch(ctx, parent, func(event controller.WatchEvent) {
			for ctx.Err() == nil {
				if m.refresh(ctx, c, parent, event) == nil {
					return
				}
				pause(ctx)
			}
		})
	})
	return m
}

func (m *mirror) refresh(ctx context.Context, store controller.Store, parent string, event controller.WatchEvent) error {
	entries, err := store.Get(ctx, event.Keys...)
	if event.Resync {
		entries, err = store.List(ctx, parent)
	}
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if event.Resync {
		clear(m.values)
	}
	for _, entry := range entries {
		if entry.Exists() && entry.Key != parent {
			m.values[entry.Key] = string(entry.Value)
		} else {
			delete(m.values, entry.Key)
		}
	}
	return nil
}

func (m *mirror) await(t *testing.T, entries []controller.Entry) {
	t.Helper()
	want := map[string]string{}
	for _, entry := range entries {
		want[entry.Key] = string(entry.Value)
	}
	eventually(t, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !maps.Equal(m.values, want) {
			return fmt.Errorf("the watcher has %v, and the store %v", m.values, want)
		}
		return nil
	})
}
