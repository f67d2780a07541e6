// Package sharesession keeps the share sessions of one broker (KIP-932).
//
// A session belongs to one member of a share group. It remembers the partitions that the member fetches
// from, so that a request lists only what has changed, and it numbers the requests, so that a lost one
// is noticed. Epoch 0 opens it and epoch -1 closes it. So does the end of the connection that opened it.
// Closing releases the member's records.
package sharesession

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
)

// The epochs that are not a request's number.
const (
	OpeningEpoch = 0
	ClosingEpoch = -1
)

// MaxPartitions is the most that a broker's sessions may list between them.
const MaxPartitions = 1_000_000

// After any of these errors the session is as it was.
var (
	ErrNotFound = errors.New("the member has no share session on this broker")
	ErrEpoch    = errors.New("the share session expects another epoch")
	ErrLimit    = errors.New("share sessions are at a limit")
)

// Key names a session.
type Key struct{ Group, Member string }

// Partition is one that a session lists. It need not exist.
type Partition struct {
	TopicID   brokerkit.TopicID
	Partition int32
}

// Compare orders partitions by topic id and number.
func (p Partition) Compare(other Partition) int {
	return cmp.Or(bytes.Compare(p.TopicID[:], other.TopicID[:]), cmp.Compare(p.Partition, other.Partition))
}

// Holder holds a member's records until it is closed.
type Holder interface {
	Close()
}

// Cache holds the sessions. It is safe for concurrent use.
type Cache[H Holder] struct {
	maxSessions int
	open        func(group, member string) H

	mu         sync.Mutex
	sessions   map[Key]*session[H]
	partitions int
}

type session[H Holder] struct {
	holder H
	epoch  int32 // of the next request
	// partitions is sorted, and is replaced rather than changed.
	partitions []Partition
	// stopWatching keeps the connection's end from closing the session.
	stopWatching func() bool
}

// NewCache returns a cache that calls open for each new session.
func NewCache[H Holder](maxSessions int, open func(group, member string) H) *Cache[H] {
	return &Cache[H]{maxSessions: maxSessions, open: open, sessions: map[Key]*session[H]{}}
}

// Open starts a session that lasts until connection ends. If it replaces one, the member keeps its
// records. It returns the session's partitions in order, which must not be changed.
func (c *Cache[H]) Open(connection context.Context, key Key, partitions []Partition) (holder H, listed []Partition, err error) {
	s := &session[H]{epoch: 1, partitions: changed(nil, partitions, nil)}
	c.mu.Lock()
	defer c.mu.Unlock()
	old, replaces := c.sessions[key]
	if !replaces && len(c.sessions) >= c.maxSessions {
		return holder, nil, fmt.Errorf("%w: group.share.max.share.sessions is %d", ErrLimit, c.maxSessions)
	}
	growth := len(s.partitions)
	if replaces {
		growth -= len(old.partitions)
	}
	if err := c.growLocked(growth); err != nil {
		return holder, nil, err
	}
	if replaces {
		old.stopWatching()
		s.holder = old.holder
	} else {
		s.holder = c.open(key.Group, key.Member)
	}
	c.sessions[key] = s
	s.stopWatching = context.AfterFunc(connection, func() { c.close(key, s) })
	return s.holder, s.partitions, nil
}

// Continue takes a session's next request, which may add partitions and then forget some. It returns
// the same as Open.
func (c *Cache[H]) Continue(key Key, epoch int32, add, forget []Partition) (holder H, listed []Partition, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[key]
	switch {
	case s == nil:
		return holder, nil, ErrNotFound
	case s.epoch != epoch:
		return holder, nil, fmt.Errorf("%w: %d, and not %d", ErrEpoch, s.epoch, epoch)
	}
	listed = changed(s.partitions, add, forget)
	if err := c.growLocked(len(listed) - len(s.partitions)); err != nil {
		return holder, nil, err
	}
	s.partitions = listed
	s.epoch = epoch%math.MaxInt32 + 1
	return s.holder, listed, nil
}

// Finish takes a session's last request. Call end once its acknowledgements have been applied.
func (c *Cache[H]) Finish(key Key) (holder H, end func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[key]
	if s == nil {
		return holder, nil, ErrNotFound
	}
	return s.holder, func() { c.close(key, s) }, nil
}

// close ends a session, unless another has replaced it. It releases the records under the lock, or it
// could release those of the member's next session.
func (c *Cache[H]) close(key Key, s *session[H]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions[key] != s {
		return
	}
	delete(c.sessions, key)
	c.partitions -= len(s.partitions)
	s.stopWatching()
	s.holder.Close()
}

func (c *Cache[H]) growLocked(partitions int) error {
	if c.partitions+partitions > MaxPartitions {
		return fmt.Errorf("%w: they may list %d partitions between them", ErrLimit, MaxPartitions)
	}
	c.partitions += partitions
	return nil
}

// changed returns a sorted list with some partitions added and others taken out. If that changes
// nothing, it returns the same slice.
func changed(listed, add, forget []Partition) []Partition {
	missing := func(p Partition) bool { return !Contains(listed, p) }
	if len(forget) == 0 && !slices.ContainsFunc(add, missing) {
		return listed
	}
	forget = slices.SortedFunc(slices.Values(forget), Partition.Compare)
	next := slices.Concat(listed, add)
	slices.SortFunc(next, Partition.Compare)
	next = slices.DeleteFunc(slices.Compact(next), func(p Partition) bool { return Contains(forget, p) })
	return slices.Clone(next) // so that it holds no more than is counted
}

// Contains reports whether a sorted list has a partition.
func Contains(sorted []Partition, p Partition) bool {
	_, found := slices.BinarySearchFunc(sorted, p, Partition.Compare)
	return found
}
