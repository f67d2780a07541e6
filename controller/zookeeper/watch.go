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
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Watches. A Watch must report every change to a key and its children, for as long as it runs.
// ZooKeeper's own watch fires only once, for either the data or the child list of one znode. To
// keep the two apart, ZooKeeper's is called a trigger here, and setting one is called arming it.
//
// A Watch keeps both triggers armed on its key, and a data trigger on every child. Its loop is:
//  1. A trigger fires. onEvent queues the znode, or signals that the child list has changed.
//  2. rearm arms that trigger again. If the list has changed, it also finds and arms new children.
//  3. Only then is the key reported, so a trigger covers whatever the watcher goes on to read.
//
// That leaves one gap. A read can find a child so new that it has no trigger, and the child can be
// deleted before the next listing, so the reader would never learn of it. Therefore a read that
// finds a znode with no trigger queues it for the watchers of its parent.
//
// After a reconnection or any failure, the Watch arms whatever is missing and reports a resync.

// watchRetryDelay is the pause after a failure to set triggers.
const watchRetryDelay = 100 * time.Millisecond

type trigger struct {
	znode    string
	children bool
}

// watchRegistry holds the triggers of the shared connection, and the watchers that listen to them.
// The client cannot remove a trigger, and keeps each until it fires, so none is armed twice.
type watchRegistry struct {
	// armLock is a mutex that can be waited for with a context. It is held while triggers are
	// armed, so that its holder never finds one that another goroutine has only begun to arm.
	armLock chan struct{}

	mu       sync.Mutex
	triggers map[trigger]bool // true if armed; false while it is being armed
	watchers map[*watcher]struct{}
}

// A watcher is the state of one call of Watch.
type watcher struct {
	znode         string
	fired         *changes.Queue  // of znodes
	relist        chan struct{}   // signalled when the list of children has changed
	knownChildren map[string]bool // the children that existed when they were last armed
}

func newWatchRegistry() *watchRegistry {
	return &watchRegistry{armLock: make(chan struct{}, 1), triggers: map[trigger]bool{}, watchers: map[*watcher]struct{}{}}
}

// onEvent runs on the client's goroutines.
func (ws *watchRegistry) onEvent(event zk.Event) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	switch event.Type {
	case zk.EventSession:
		if event.State == zk.StateExpired {
			clear(ws.triggers)
		}
		if event.State == zk.StateHasSession {
			for w := range ws.watchers {
				w.fired.Resync()
			}
		}
	case zk.EventNodeChildrenChanged:
		delete(ws.triggers, trigger{event.Path, true})
		for w := range ws.watchers {
			if w.znode == event.Path {
				syncx.Signal(w.relist)
			}
		}
	case zk.EventNodeDeleted:
		delete(ws.triggers, trigger{event.Path, true})
		fallthrough
	case zk.EventNodeCreated, zk.EventNodeDataChanged:
		delete(ws.triggers, trigger{event.Path, false})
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
			ready = nil
			retry = time.After(watchRetryDelay)
			continue
		}
		ready = w.fired.Ready()
		retry = nil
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
		// A call that is abandoned may go on writing to this map. That is safe: a resync follows
		// every failure, and starts with a new map.
		known = w.knownChildren
	}
	full, err := call(ctx, s.shared, "watch", func(ctx context.Context, c *zk.Conn) (controller.WatchEvent, error) {
		select {
		case ws.armLock <- struct{}{}:
			defer func() { <-ws.armLock }()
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
	w.knownChildren = known
	return full, err
}

// armParent sets both triggers of znode, and returns its children.
func (ws *watchRegistry) armParent(c *zk.Conn, znode string) ([]string, error) {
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
func (ws *watchRegistry) armChildren(ctx context.Context, c *zk.Conn, children []string, known map[string]bool) error {
	exists := make([]bool, len(children))
	err := pipeline(ctx, len(children), func(i int) error {
		// Unlike ExistsW, GetW leaves no trigger behind on a znode that is gone.
		err := ws.arm(trigger{children[i], false}, func() error {
			_, _, _, err := c.GetW(children[i])
			return err
		})
		exists[i] = err == nil
		if errors.Is(err, zk.ErrNoNode) {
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

// arm calls set unless t is armed already. It records t before the call, since t may fire, and be
// removed by onEvent, before set returns.
func (ws *watchRegistry) arm(t trigger, set func() error) error {
	ws.mu.Lock()
	armed := ws.triggers[t]
	ws.triggers[t] = armed
	ws.mu.Unlock()
	if armed {
		return nil
	}
	err := set()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if _, unfired := ws.triggers[t]; unfired && err == nil {
		ws.triggers[t] = true
	} else {
		delete(ws.triggers, t)
	}
	return err
}

// isArmed reports whether znode has a data trigger, so that its next change will be reported.
func (ws *watchRegistry) isArmed(znode string) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	return ws.triggers[trigger{znode, false}]
}

// anyArmed reports whether the client has triggers to set again on a new connection.
func (ws *watchRegistry) anyArmed() bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for _, armed := range ws.triggers {
		if armed {
			return true
		}
	}
	return false
}

// reportUnarmed queues znode for the watchers of its parent, because a read has found it without a
// trigger.
func (ws *watchRegistry) reportUnarmed(znode string) {
	parent := path.Dir(znode)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for w := range ws.watchers {
		if w.znode == parent {
			w.fired.Add(znode)
		}
	}
}
