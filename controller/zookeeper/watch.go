package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
	"github.com/brokerkit/brokerkit/controller/internal/fanout"
)

// A ZooKeeper watch, here a trigger, fires once, for the data or the list of
// children of one znode. A Watch keeps one on each for its key, and one on the data
// of every child. It sets a trigger again before it reports the key, so whatever
// the watcher then reads is covered. The exception is a child that has appeared
// since, and may vanish before it is next listed: a read that finds one has it reported.

// watchRetry is the pause after a failure to set triggers.
const watchRetry = 100 * time.Millisecond

type trigger struct {
	znode    string
	children bool
}

// watches is the triggers of the shared connection, and who listens to them. The
// client cannot remove a trigger and keeps each until it fires, so none is set twice.
type watches struct {
	// arming is held while triggers are set, so that one found in set is in place.
	arming chan struct{}

	mu       sync.Mutex
	set      map[trigger]bool // false while it is being set
	watchers map[*watcher]struct{}
}

type watcher struct {
	znode  string
	fired  *changes.Queue // of znodes
	relist chan struct{}  // signalled when the list of children has changed
	known  map[string]bool
}

func newWatches() *watches {
	return &watches{arming: make(chan struct{}, 1), set: map[trigger]bool{}, watchers: map[*watcher]struct{}{}}
}

// onEvent runs on the client's goroutines.
func (ws *watches) onEvent(event zk.Event) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	switch event.Type {
	case zk.EventSession:
		if event.State == zk.StateExpired {
			clear(ws.set)
		}
		if event.State == zk.StateHasSession {
			for w := range ws.watchers {
				w.fired.Resync()
			}
		}
	case zk.EventNodeChildrenChanged:
		delete(ws.set, trigger{event.Path, true})
		for w := range ws.watchers {
			if w.znode == event.Path {
				select {
				case w.relist <- struct{}{}:
				default:
				}
			}
		}
	case zk.EventNodeDeleted:
		delete(ws.set, trigger{event.Path, true})
		fallthrough
	case zk.EventNodeCreated, zk.EventNodeDataChanged:
		delete(ws.set, trigger{event.Path, false})
		for w := range ws.watchers {
			w.fired.Add(event.Path)
		}
	}
}

// Watch implements [controller.Store].
func (s *Store) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	if err := controller.CheckKey(key); err != nil {
		return fmt.Errorf("zookeeper: %w", err)
	}
	ws := s.watches
	w := &watcher{znode: s.znode(key), fired: changes.NewQueue(s.znode(key)), relist: make(chan struct{}, 1)}
	ws.mu.Lock()
	ws.watchers[w] = struct{}{}
	ws.mu.Unlock()
	defer func() {
		ws.mu.Lock()
		defer ws.mu.Unlock()
		delete(ws.watchers, w)
	}()

	ready := w.fired.Ready()
	var retry <-chan time.Time
	for {
		relist := false
		select {
		case <-ready:
		case <-retry:
		case <-w.relist:
			relist = true
		case <-ctx.Done():
			return ctx.Err()
		case <-s.shared.alive.Done():
			return controller.ErrStoreClosed
		}
		event, err := s.rearm(ctx, w, w.fired.Take(), relist)
		if err != nil {
			w.fired.Resync()
			ready, retry = nil, time.After(watchRetry)
			continue
		}
		ready, retry = w.fired.Ready(), nil
		for i, znode := range event.Keys {
			event.Keys[i] = path.Join("/", strings.TrimPrefix(znode, s.cfg.Root))
		}
		if event.Resync || len(event.Keys) > 0 {
			changed(event)
		}
	}
}

// rearm sets again the triggers that have fired, and returns the event with any
// new children added.
func (s *Store) rearm(ctx context.Context, w *watcher, event controller.WatchEvent, relist bool) (controller.WatchEvent, error) {
	ws := s.watches
	known := map[string]bool{}
	if !event.Resync {
		known = w.known // after a failure comes a resync, so an abandoned call has it to itself
	}
	full, err := call(ctx, s.shared, "watch", func(ctx context.Context, c *zk.Conn) (controller.WatchEvent, error) {
		select {
		case ws.arming <- struct{}{}:
			defer func() { <-ws.arming }()
		case <-ctx.Done():
			return event, ctx.Err()
		}
		dirty := map[string]bool{}
		for _, znode := range event.Keys {
			dirty[znode] = true
		}
		if relist || event.Resync || dirty[w.znode] {
			children, err := ws.armParent(c, w.znode)
			if err != nil {
				return event, err
			}
			for _, child := range children {
				if !known[child] {
					dirty[child] = true
				}
			}
		}
		znodes := slices.Sorted(maps.Keys(dirty))
		err := ws.armChildren(ctx, c, slices.DeleteFunc(slices.Clone(znodes), func(z string) bool { return z == w.znode }), known)
		if event.Resync {
			znodes = nil
		}
		return controller.WatchEvent{Resync: event.Resync, Keys: znodes}, err
	})
	w.known = known
	return full, err
}

// armParent sets both triggers of znode, and returns its children.
func (ws *watches) armParent(c *zk.Conn, znode string) ([]string, error) {
	if err := ws.arm(trigger{znode, false}, func() error {
		_, _, _, err := c.ExistsW(znode)
		return err
	}); err != nil {
		return nil, err
	}
	var names []string
	listed := false
	err := ws.arm(trigger{znode, true}, func() (err error) {
		listed = true
		names, _, _, err = c.ChildrenW(znode)
		return err
	})
	if !listed {
		names, _, err = c.Children(znode)
	}
	if errors.Is(err, zk.ErrNoNode) {
		return nil, nil
	}
	return childKeys(znode, names), err
}

// armChildren sets the data trigger of each child, and notes in known which exist.
func (ws *watches) armChildren(ctx context.Context, c *zk.Conn, children []string, known map[string]bool) error {
	exists := make([]bool, len(children))
	err := fanout.Each(ctx, len(children), readWidth, func(i int) error {
		// Unlike ExistsW, GetW leaves no trigger behind on a znode that is gone.
		err := ws.arm(trigger{children[i], false}, func() error {
			_, _, _, err := c.GetW(children[i])
			return err
		})
		if exists[i] = err == nil; errors.Is(err, zk.ErrNoNode) {
			return nil
		}
		return err
	})
	for i, child := range children {
		if exists[i] {
			known[child] = true
		} else {
			delete(known, child)
		}
	}
	return err
}

// arm calls set unless t is in place. It notes t first, since t may fire at once.
func (ws *watches) arm(t trigger, set func() error) error {
	ws.mu.Lock()
	inPlace := ws.set[t]
	ws.set[t] = inPlace
	ws.mu.Unlock()
	if inPlace {
		return nil
	}
	err := set()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if _, unfired := ws.set[t]; unfired && err == nil {
		ws.set[t] = true
	} else {
		delete(ws.set, t)
	}
	return err
}

// armed reports whether the next change to znode will be heard of.
func (ws *watches) armed(znode string) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.set[trigger{znode, false}]
}

// anyInPlace reports whether the client has triggers to set again on a new connection.
func (ws *watches) anyInPlace() bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, inPlace := range ws.set {
		if inPlace {
			return true
		}
	}
	return false
}

// sighted tells the watchers of its parent that a read found znode, which was not armed.
func (ws *watches) sighted(znode string) {
	parent := path.Dir(znode)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.watchers {
		if w.znode == parent {
			w.fired.Add(znode)
		}
	}
}
