// Package controllertest checks that a [controller.Store] or a
// [controller.Elector] keeps the promises on which a cluster's safety rests.
//
// Each function runs one subtest for each promise, and calls the function it is
// given once in each, for a back end that is empty and that cleans up with t:
//
//	func TestStore(t *testing.T) {
//		controllertest.TestStore(t, func(t *testing.T) (a, b controller.Store) {
//			root := newRoot(t)
//			return connect(t, root), connect(t, root)
//		})
//	}
//
// The tests use only the interfaces, and wait on conditions for up to a minute.
package controllertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

const (
	// waitTimeout bounds every wait. Reaching it is a failure.
	waitTimeout = time.Minute
	// longSession is the timeout of a session that is not meant to expire.
	longSession = 30 * time.Second
)

// A client is a store whose errors fail the test.
type client struct {
	controller.Store
	t *testing.T
}

func (c client) context() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	c.t.Cleanup(cancel)
	return ctx
}

func (c client) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c client) get(key string) controller.Entry {
	c.t.Helper()
	entries, err := c.Get(c.context(), key)
	c.check(err)
	if len(entries) != 1 || entries[0].Key != key {
		c.t.Fatalf("Get(%s) = %+v, want one entry for that key", key, entries)
	}
	return entries[0]
}

func (c client) list(key string) []controller.Entry {
	c.t.Helper()
	entries, err := c.List(c.context(), key)
	c.check(err)
	return entries
}

func (c client) commit(txn controller.Txn) []controller.Version {
	c.t.Helper()
	versions, err := c.Commit(c.context(), txn)
	c.check(err)
	if len(versions) != len(txn.Then) {
		c.t.Fatalf("Commit returned %d versions for %d writes", len(versions), len(txn.Then))
	}
	return versions
}

// write commits writes without conditions, in as many steps as they need.
func (c client) write(writes ...controller.Write) {
	c.t.Helper()
	for _, txn := range c.Limits().Split(controller.Txn{Then: writes}) {
		c.commit(txn)
	}
}

func (c client) put(key, value string) controller.Version {
	c.t.Helper()
	return c.commit(controller.Txn{Then: []controller.Write{put(key, value)}})[0]
}

func (c client) refuse(txn controller.Txn, want error) {
	c.t.Helper()
	if _, err := c.Commit(c.context(), txn); !errors.Is(err, want) {
		c.t.Fatalf("Commit(%.300s) = %v, want %v", fmt.Sprintf("%+v", txn), err, want)
	}
}

func (c client) want(key, value string) {
	c.t.Helper()
	if entry := c.get(key); !entry.Exists() || string(entry.Value) != value {
		c.t.Fatalf("%s holds %.100q at version %d, want %.100q", key, entry.Value, entry.Version, value)
	}
}

func (c client) wantAbsent(keys ...string) {
	c.t.Helper()
	entries, err := c.Get(c.context(), keys...)
	c.check(err)
	for _, entry := range entries {
		if entry.Exists() || len(entry.Value) > 0 || entry.Session != 0 {
			c.t.Fatalf("got %+v, want the key to be absent", entry)
		}
	}
}

func (c client) session(timeout time.Duration) controller.Session {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), waitTimeout)
	defer cancel() // the session must outlive it
	session, err := c.OpenSession(ctx, timeout)
	c.check(err)
	c.t.Cleanup(func() { _ = session.Close() })
	return session
}

func put(key, value string) controller.Write { return controller.Write{Key: key, Value: []byte(value)} }

func remove(key string) controller.Write { return controller.Write{Key: key, Delete: true} }

// when returns the transaction that writes only if key has version.
func when(key string, version controller.Version, writes ...controller.Write) controller.Txn {
	return controller.Txn{If: []controller.Condition{{Key: key, Version: version}}, Then: writes}
}

// putEphemeral returns the transaction that puts key as an ephemeral key of session.
func putEphemeral(session controller.Session, key, value string) controller.Txn {
	return controller.Txn{Session: session.ID(), Then: []controller.Write{{Key: key, Value: []byte(value), Ephemeral: true}}}
}

func keysOf(entries []controller.Entry) []string {
	var keys []string
	for _, entry := range entries {
		keys = append(keys, entry.Key)
	}
	return keys
}

func receive[T any](t *testing.T, ch <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-ch:
		return value
	case <-time.After(waitTimeout):
		t.Fatalf("waited %v for %s", waitTimeout, what)
		panic("unreachable")
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", waitTimeout, err)
		}
		pause(t.Context())
	}
}

// pause spaces the tries of a poll.
func pause(ctx context.Context) {
	select {
	case <-time.After(10 * time.Millisecond):
	case <-ctx.Done():
	}
}

// background runs fn until the test ends or stop is called.
func background(t *testing.T, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { fn(ctx) })
	t.Cleanup(running.Wait)
	return cancel
}

// watch starts a watch, waits until it is in place, and returns its later events. The watcher
// blocks until each is received.
func (c client) watch(key string) <-chan controller.WatchEvent {
	c.t.Helper()
	events := make(chan controller.WatchEvent)
	background(c.t, func(ctx context.Context) {
		_ = c.Watch(ctx, key, func(event controller.WatchEvent) {
			select {
			case events <- event:
			case <-ctx.Done():
			}
		})
	})
	if first := receive(c.t, events, "the first event of a watch"); !first.Resync || len(first.Keys) > 0 {
		c.t.Fatalf("the first event is %+v, want a resync", first)
	}
	return events
}

// awaitNamed reads events until one names key, and returns every key named.
func awaitNamed(t *testing.T, events <-chan controller.WatchEvent, key string) (named []string) {
	t.Helper()
	for !slices.Contains(named, key) {
		named = append(named, receive(t, events, "an event that names "+key).Keys...)
	}
	return named
}
