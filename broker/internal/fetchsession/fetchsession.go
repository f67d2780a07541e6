package fetchsession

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

// Bounds are the offsets that a Fetch response reports for a partition.
type Bounds struct {
	// LogStart is the first offset that can be read.
	LogStart int64
	// LastStable is where a read_committed consumer must stop.
	LastStable int64
	// HighWatermark is the offset after the last committed record.
	HighWatermark int64
}

// UnknownBounds returns the bounds that go with an error, and that a new cursor starts with.
func UnknownBounds() Bounds { return Bounds{LogStart: -1, LastStable: -1, HighWatermark: -1} }

// A Cursor is a consumer's place in one partition.
type Cursor struct {
	Key
	// LastKnownName is the name that the topic had when it was last found. The caller sets it.
	LastKnownName string
	// These come from the last request that named the partition.
	Offset                        int64
	MaxBytes                      int32
	LeaderEpoch, LastFetchedEpoch int32

	// These describe the last answer for the partition.
	sentRecords bool
	sentBounds  Bounds
}

// HasUpdate reports whether an answer would tell the consumer anything that the last did not.
func (c *Cursor) HasUpdate(bounds Bounds, hasRecords bool) bool {
	return hasRecords || bounds != c.sentBounds
}

// SetAnswer notes what a fetch answers for the partition, for [Cache.End] to store.
func (c *Cursor) SetAnswer(bounds Bounds, hasRecords bool) {
	c.sentBounds = bounds
	c.sentRecords = hasRecords
}

type session struct {
	id, nextEpoch int32
	byTopicID     bool // its requests name topics by id, and must go on doing so
	lastUsed      time.Time
	cursors       []Cursor // in the order to read them
}

// A Ticket ties a fetch in progress to its session. The zero value stands for no session.
type Ticket struct {
	// ID is the session id for the response.
	ID        int32
	nextEpoch int32
	// Incremental is set if the response leaves out the partitions that have no update.
	Incremental bool
}

// A Cache holds a broker's fetch sessions. It is safe for concurrent use.
type Cache struct {
	slots int

	mu         sync.Mutex
	byID       map[int32]*session
	partitions int // in all sessions together
}

// NewCache returns a cache with room for so many sessions.
func NewCache(slots int) *Cache {
	return &Cache{slots: slots, byID: map[int32]*session{}}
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

// hasLongName reports whether req has a name too long for any topic. No session keeps such a
// name, so that a session's memory is bounded by its count of partitions.
func hasLongName(req *kmsg.FetchRequest) bool {
	const longest = 249
	return slices.ContainsFunc(req.Topics, func(t kmsg.FetchRequestTopic) bool { return len(t.Topic) > longest })
}

// Begin applies req to its session, and returns the caller's own copy of the cursors to read.
// An error is for the response as a whole.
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

// End stores the cursors that Begin returned, after the caller has called [Cursor.SetAnswer] on
// each. It does nothing if a later fetch has overtaken this one. After an incremental fetch, the
// partitions that returned records go to the back.
func (c *Cache) End(ticket Ticket, cursors []Cursor) {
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
		for i := range cursors {
			if back == (ticket.Incremental && cursors[i].sentRecords) {
				s.cursors = append(s.cursors, cursors[i])
			}
		}
	}
}

// openLocked opens a session, or returns the zero ticket if there is no room for one.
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
	s := &session{nextEpoch: 1, byTopicID: byTopicID, lastUsed: now, cursors: slices.Clone(cursors)}
	for s.id == 0 || c.byID[s.id] != nil {
		s.id = rand.Int32()
	}
	c.byID[s.id] = s
	c.partitions += len(cursors)
	return Ticket{ID: s.id, nextEpoch: s.nextEpoch}
}

func (c *Cache) removeLocked(s *session) {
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
			key := Key{Topic: t.Topic, TopicID: t.TopicID, Partition: p.Partition}
			i, ok := index[key]
			if !ok {
				i = len(cursors)
				index[key] = i
				cursors = append(cursors, Cursor{Key: key, sentBounds: UnknownBounds()})
			}
			c := &cursors[i]
			c.Offset = p.FetchOffset
			c.MaxBytes = p.PartitionMaxBytes
			c.LeaderEpoch, c.LastFetchedEpoch = p.CurrentLeaderEpoch, p.LastFetchedEpoch
		}
	}
	return cursors
}

// forgetCursors removes the cursors that req lists as forgotten.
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
	// The copy frees the capacity that they took.
	return slices.Clone(slices.DeleteFunc(cursors, func(c Cursor) bool { return forgotten[c.Key] }))
}
