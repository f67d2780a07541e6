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

// maxQueuedKeys bounds the keys that wait to be read. Past it, their whole directories are listed
// instead.
const maxQueuedKeys = 1 << 14

// watchQueue collects the events of a term's watches until its loop takes them.
type watchQueue struct {
	wake chan struct{}

	mu      sync.Mutex
	pending changedKeys
}

// changedKeys says what must be read again.
type changedKeys struct {
	// election is set if one of the [electionKeys] may have changed.
	election bool
	// dirs holds the directories to list, and keys the single keys to get.
	dirs, keys map[string]bool
}

func (q *watchQueue) add(watched string, event WatchEvent) {
	q.mu.Lock()
	defer q.mu.Unlock()
	p := &q.pending
	if p.dirs == nil {
		p.dirs = map[string]bool{}
		p.keys = map[string]bool{}
	}
	switch {
	case slices.Contains(electionKeys(), watched):
		p.election = true
	case event.Resync || len(p.keys)+len(event.Keys) > maxQueuedKeys:
		p.dirs[watched] = true
	default:
		for _, key := range event.Keys {
			if key != watched {
				p.keys[key] = true
			}
		}
	}
	syncx.Signal(q.wake)
}

func (q *watchQueue) take() changedKeys {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.pending
	q.pending = changedKeys{}
	return taken
}

// observe reads every key that may have changed, and passes the values to the core. A key that the
// core knows and a listing lacks is passed as deleted.
func (t *term) observe(ctx context.Context, changed changedKeys) error {
	maps.DeleteFunc(changed.keys, func(key string, _ bool) bool { return changed.dirs[path.Dir(key)] })
	if len(changed.dirs)+len(changed.keys) == 0 {
		return nil
	}
	values, err := t.read(ctx, slices.Sorted(maps.Keys(changed.dirs)), slices.Sorted(maps.Keys(changed.keys)))
	if err != nil {
		return err
	}
	for dir := range changed.dirs {
		for _, key := range t.core.KnownChildren(dir) {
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
	store := t.node.cfg.Store
	found := make([][]Entry, len(dirs)+1)
	reads, groupCtx := errgroup.WithContext(ctx)
	for i := range found {
		reads.Go(func() (err error) {
			switch {
			case groupCtx.Err() != nil: // a read has failed, so start no more
			case i < len(dirs):
				found[i], err = store.List(ctx, dirs[i])
			case len(keys) > 0:
				found[i], err = store.Get(ctx, keys...)
			}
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
		values[e.Key] = t.coreValue(e)
	}
	return values, nil
}

// coreValue returns an entry's value as the core expects it: nil for a key that does not exist, and
// never nil otherwise. A broker's key that no session owns counts as missing.
func (t *term) coreValue(e Entry) []byte {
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
