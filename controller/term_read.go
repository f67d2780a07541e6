package controller

import (
	"context"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// maxNews bounds the keys that wait to be read. Past it, their directories are listed.
const maxNews = 1 << 14

// news gathers what a term's watches report, for its loop to read.
type news struct {
	wake chan struct{}

	mu      sync.Mutex
	pending changes
}

type changes struct {
	// election is set if one of the [electionKeys] may have changed.
	election   bool
	dirs, keys map[string]bool
}

func (n *news) add(watched string, event WatchEvent) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := &n.pending
	if p.dirs == nil {
		p.dirs, p.keys = map[string]bool{}, map[string]bool{}
	}
	switch {
	case slices.Contains(electionKeys(), watched):
		p.election = true
	case event.Resync || len(p.keys)+len(event.Keys) > maxNews:
		p.dirs[watched] = true
	default:
		for _, key := range event.Keys {
			if key != watched {
				p.keys[key] = true
			}
		}
	}
	syncx.Signal(n.wake)
}

func (n *news) take() changes {
	n.mu.Lock()
	defer n.mu.Unlock()
	taken := n.pending
	n.pending = changes{}
	return taken
}

// observe shows the core the present value of all that may have changed.
func (t *term) observe(ctx context.Context, changed changes) error {
	maps.DeleteFunc(changed.keys, func(key string, _ bool) bool { return changed.dirs[path.Dir(key)] })
	if len(changed.dirs)+len(changed.keys) == 0 {
		return nil
	}
	values, err := t.read(ctx, slices.Sorted(maps.Keys(changed.dirs)), slices.Sorted(maps.Keys(changed.keys)))
	if err != nil {
		return err
	}
	for dir := range changed.dirs {
		for _, key := range t.core.Seen(dir) {
			if _, listed := values[key]; !listed {
				values[key] = nil
			}
		}
	}
	t.core.Observe(time.Now(), values)
	return nil
}

// read returns the values of keys and of the children of dirs, all asked for at once.
func (t *term) read(ctx context.Context, dirs, keys []string) (map[string][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	store, found := t.node.cfg.Store, make([][]Entry, len(dirs)+1)
	var reads errgroup.Group
	for i, dir := range dirs {
		reads.Go(func() (err error) {
			found[i], err = store.List(ctx, dir)
			return err
		})
	}
	if len(keys) > 0 {
		reads.Go(func() (err error) {
			found[len(dirs)], err = store.Get(ctx, keys...)
			return err
		})
	}
	err := reads.Wait()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	values := map[string][]byte{}
	for _, e := range slices.Concat(found...) {
		values[e.Key] = t.valueOf(e)
	}
	return values, nil
}

// valueOf returns an entry as the core takes it: nil only if it does not exist.
func (t *term) valueOf(e Entry) []byte {
	switch {
	case !e.Exists():
		return nil
	case e.Session == 0 && path.Dir(e.Key) == controllercore.BrokersDir:
		t.node.log.Warn("a key written by hand is refused", "key", e.Key, "error", "only a running broker can register")
		return nil
	case e.Value == nil:
		return []byte{}
	}
	return e.Value
}
