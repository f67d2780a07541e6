package server

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// A fetch session (KIP-227) remembers which partitions a consumer reads and what
// it was last told, so that requests and responses carry only what changed.

const (
	openSessionEpoch  = 0
	closeSessionEpoch = -1
	// A session unused for this long gives way to a new one when the cache is full.
	sessionStaleAfter = 2 * time.Minute
	// maxSessionPartitions bounds all sessions together. A client that would pass
	// it is served without one.
	maxSessionPartitions = 1 << 18
)

// Key names a partition as the request did: by topic name or by topic id.
type Key struct {
	Topic     string
	TopicID   brokerkit.TopicID
	Partition int32
}

// A Cursor is a consumer's place in one partition.
type Cursor struct {
	Key
	// LastKnownName is the name that the topic id had when it was last found.
	LastKnownName                 string
	Offset                        int64
	MaxBytes                      int32
	LeaderEpoch, LastFetchedEpoch int32
	// What the consumer was last told, or -1.
	highWatermark, startOffset int64
}

type cachedSession struct {
	id, nextEpoch int32
	byTopicID     bool
	lastUsed      time.Time
	cursors       []Cursor // in the order to read them
}

// Ticket ties a fetch in progress to its session. The zero value is no session.
type Ticket struct {
	ID, nextEpoch int32
	Incremental   bool
}

type Cache struct {
	slots int

	mu         sync.Mutex
	byID       map[int32]*cachedSession
	partitions int
}

// Size returns how many partitions req takes over from its session.
func (c *Cache) Size(req *kmsg.FetchRequest) int {
	if req.SessionID == 0 {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.byID[req.SessionID]; s != nil {
		return len(s.cursors)
	}
	return 0
}

// hasLongName reports whether req has a name that no topic can, which no session keeps.
func hasLongName(req *kmsg.FetchRequest) bool {
	const longest = 249
	return slices.ContainsFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return len(t.Topic) > longest })
}

// Begin returns the caller's own copy of the cursors that req asks to read.
func (c *Cache) Begin(req *kmsg.FetchRequest) ([]Cursor, Ticket, *kerr.Error) {
	byTopicID := req.Version >= 13
	if req.Version < 7 || req.SessionEpoch == closeSessionEpoch && req.SessionID == 0 {
		return mergeCursors(nil, req), Ticket{}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[req.SessionID]
	if req.SessionEpoch == openSessionEpoch || req.SessionEpoch == closeSessionEpoch {
		if s != nil {
			c.removeLocked(s)
		}
		cursors := mergeCursors(nil, req)
		if req.SessionEpoch == closeSessionEpoch || hasLongName(req) {
			return cursors, Ticket{}, nil
		}
		return cursors, c.openLocked(cursors, byTopicID), nil
	}

	switch {
	case s == nil:
		return nil, Ticket{}, kerr.FetchSessionIDNotFound
	case s.nextEpoch != req.SessionEpoch:
		return nil, Ticket{}, kerr.InvalidFetchSessionEpoch
	case s.byTopicID != byTopicID:
		return nil, Ticket{}, kerr.FetchSessionTopicIDError
	}
	c.partitions -= len(s.cursors)
	s.cursors = forgetCursors(mergeCursors(s.cursors, req), req)
	c.partitions += len(s.cursors)
	switch {
	case len(s.cursors) == 0:
		c.removeLocked(s)
		return nil, Ticket{}, nil
	case c.partitions > maxSessionPartitions || hasLongName(req):
		c.removeLocked(s)
		return nil, Ticket{}, kerr.FetchSessionIDNotFound
	}
	s.lastUsed = time.Now()
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	return slices.Clone(s.cursors), Ticket{ID: s.id, nextEpoch: s.nextEpoch, Incremental: true}, nil
}

// End records what a fetch told the consumer, unless a later fetch has overtaken
// it. Partitions that returned records go to the back, so that a size limit
// starves none.
func (c *Cache) End(ticket Ticket, results []fetchResult) {
	if ticket.ID == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[ticket.ID]
	if s == nil || s.nextEpoch != ticket.nextEpoch {
		return
	}
	s.cursors = s.cursors[:0]
	for _, back := range [...]bool{false, true} {
		for i := range results {
			if r := &results[i]; back == (ticket.Incremental && r.records.Len() > 0) {
				told := *r.Cursor
				told.highWatermark, told.startOffset = r.highWatermark, r.startOffset
				s.cursors = append(s.cursors, told)
			}
		}
	}
}

func (c *Cache) openLocked(cursors []Cursor, byTopicID bool) Ticket {
	now := time.Now()
	full := func() bool { return len(c.byID) >= c.slots || c.partitions+len(cursors) > maxSessionPartitions }
	if full() {
		for _, s := range c.byID {
			if now.Sub(s.lastUsed) >= sessionStaleAfter {
				c.removeLocked(s)
			}
		}
	}
	if full() {
		return Ticket{}
	}
	s := &cachedSession{nextEpoch: 1, byTopicID: byTopicID, lastUsed: now, cursors: slices.Clone(cursors)}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	c.byID[s.id] = s
	c.partitions += len(cursors)
	return Ticket{ID: s.id, nextEpoch: s.nextEpoch}
}

func (c *Cache) removeLocked(s *cachedSession) {
	delete(c.byID, s.id)
	c.partitions -= len(s.cursors)
}

// mergeCursors moves the cursors that req names, and appends those that are new.
func mergeCursors(cursors []Cursor, req *kmsg.FetchRequest) []Cursor {
	if len(req.Topics) == 0 {
		return cursors
	}
	index := make(map[Key]int, len(cursors))
	for i := range cursors {
		index[cursors[i].Key] = i
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			key := Key{t.Topic, t.TopicID, p.Partition}
			i, ok := index[key]
			if !ok {
				i, index[key] = len(cursors), len(cursors)
				cursors = append(cursors, Cursor{Key: key, highWatermark: -1, startOffset: -1})
			}
			c := &cursors[i]
			c.Offset, c.MaxBytes = p.FetchOffset, p.PartitionMaxBytes
			c.LeaderEpoch, c.LastFetchedEpoch = p.CurrentLeaderEpoch, p.LastFetchedEpoch
		}
	}
	return cursors
}

func forgetCursors(cursors []Cursor, req *kmsg.FetchRequest) []Cursor {
	if len(req.ForgottenTopics) == 0 {
		return cursors
	}
	forgotten := map[Key]bool{}
	for _, t := range req.ForgottenTopics {
		for _, p := range t.Partitions {
			forgotten[Key{t.Topic, t.TopicID, p}] = true
		}
	}
	// The copy lets go of the room that they took.
	return slices.Clone(slices.DeleteFunc(cursors, func(c Cursor) bool { return forgotten[c.Key] }))
}
