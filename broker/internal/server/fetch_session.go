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

// fetchKey names a partition as the request did: by topic name or by topic id.
type fetchKey struct {
	topic     string
	topicID   brokerkit.TopicID
	partition int32
}

// A cursor is a consumer's place in one partition.
type cursor struct {
	fetchKey
	// knownAs is the name that the topic id had when it was last found.
	knownAs                string
	offset                 int64
	maxBytes               int32
	leaderEpoch, lastEpoch int32
	// What the consumer was last told, or -1.
	highWatermark, startOffset int64
}

type fetchSession struct {
	id, nextEpoch int32
	byTopicID     bool
	lastUsed      time.Time
	cursors       []cursor // in the order to read them
}

// sessionTicket ties a fetch in progress to its session. The zero value is no session.
type sessionTicket struct {
	id, nextEpoch int32
	incremental   bool
}

type fetchSessions struct {
	slots int

	mu         sync.Mutex
	byID       map[int32]*fetchSession
	partitions int
}

// size returns how many partitions req takes over from its session.
func (c *fetchSessions) size(req *kmsg.FetchRequest) int {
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

// begin returns the caller's own copy of the cursors that req asks to read.
func (c *fetchSessions) begin(req *kmsg.FetchRequest) ([]cursor, sessionTicket, *kerr.Error) {
	byTopicID := req.Version >= 13
	if req.Version < 7 || req.SessionEpoch == closeSessionEpoch && req.SessionID == 0 {
		return mergeCursors(nil, req), sessionTicket{}, nil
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
			return cursors, sessionTicket{}, nil
		}
		return cursors, c.openLocked(cursors, byTopicID), nil
	}

	switch {
	case s == nil:
		return nil, sessionTicket{}, kerr.FetchSessionIDNotFound
	case s.nextEpoch != req.SessionEpoch:
		return nil, sessionTicket{}, kerr.InvalidFetchSessionEpoch
	case s.byTopicID != byTopicID:
		return nil, sessionTicket{}, kerr.FetchSessionTopicIDError
	}
	c.partitions -= len(s.cursors)
	s.cursors = forgetCursors(mergeCursors(s.cursors, req), req)
	c.partitions += len(s.cursors)
	switch {
	case len(s.cursors) == 0:
		c.removeLocked(s)
		return nil, sessionTicket{}, nil
	case c.partitions > maxSessionPartitions || hasLongName(req):
		c.removeLocked(s)
		return nil, sessionTicket{}, kerr.FetchSessionIDNotFound
	}
	s.lastUsed = time.Now()
	s.nextEpoch = s.nextEpoch%math.MaxInt32 + 1
	return slices.Clone(s.cursors), sessionTicket{id: s.id, nextEpoch: s.nextEpoch, incremental: true}, nil
}

// end records what a fetch told the consumer, unless a later fetch has overtaken
// it. Partitions that returned records go to the back, so that a size limit
// starves none.
func (c *fetchSessions) end(ticket sessionTicket, results []fetched) {
	if ticket.id == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.byID[ticket.id]
	if s == nil || s.nextEpoch != ticket.nextEpoch {
		return
	}
	s.cursors = s.cursors[:0]
	for _, back := range [...]bool{false, true} {
		for i := range results {
			if r := &results[i]; back == (ticket.incremental && r.records.Len() > 0) {
				told := *r.cursor
				told.highWatermark, told.startOffset = r.highWatermark, r.startOffset
				s.cursors = append(s.cursors, told)
			}
		}
	}
}

func (c *fetchSessions) openLocked(cursors []cursor, byTopicID bool) sessionTicket {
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
		return sessionTicket{}
	}
	s := &fetchSession{nextEpoch: 1, byTopicID: byTopicID, lastUsed: now, cursors: slices.Clone(cursors)}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	c.byID[s.id] = s
	c.partitions += len(cursors)
	return sessionTicket{id: s.id, nextEpoch: s.nextEpoch}
}

func (c *fetchSessions) removeLocked(s *fetchSession) {
	delete(c.byID, s.id)
	c.partitions -= len(s.cursors)
}

// mergeCursors moves the cursors that req names, and appends those that are new.
func mergeCursors(cursors []cursor, req *kmsg.FetchRequest) []cursor {
	if len(req.Topics) == 0 {
		return cursors
	}
	index := make(map[fetchKey]int, len(cursors))
	for i := range cursors {
		index[cursors[i].fetchKey] = i
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			key := fetchKey{t.Topic, t.TopicID, p.Partition}
			i, ok := index[key]
			if !ok {
				i, index[key] = len(cursors), len(cursors)
				cursors = append(cursors, cursor{fetchKey: key, highWatermark: -1, startOffset: -1})
			}
			c := &cursors[i]
			c.offset, c.maxBytes = p.FetchOffset, p.PartitionMaxBytes
			c.leaderEpoch, c.lastEpoch = p.CurrentLeaderEpoch, p.LastFetchedEpoch
		}
	}
	return cursors
}

func forgetCursors(cursors []cursor, req *kmsg.FetchRequest) []cursor {
	if len(req.ForgottenTopics) == 0 {
		return cursors
	}
	forgotten := map[fetchKey]bool{}
	for _, t := range req.ForgottenTopics {
		for _, p := range t.Partitions {
			forgotten[fetchKey{t.Topic, t.TopicID, p}] = true
		}
	}
	// The copy lets go of the room that they took.
	return slices.Clone(slices.DeleteFunc(cursors, func(c cursor) bool { return forgotten[c.fetchKey] }))
}
