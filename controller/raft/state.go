package raft

import (
	"maps"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/google/btree"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
)

const (
	// maxCommitRecords is how many commits are remembered. It decides outcomes, so it is
	// part of the format.
	maxCommitRecords = 8192
	// maxHistory bounds the changes kept for watchers. One further behind gets a resync.
	maxHistory = 1 << 15
)

// state is what the log adds up to. It has no lock, clock or I/O, and never changes
// a value in place.
type state struct {
	index    uint64 // of the last command
	entries  *btree.BTreeG[entry]
	sessions map[controller.SessionID]time.Duration

	commitRecords []commitRecord // oldest first
	outcomes      map[string]outcome
	forgotten     uint64 // the index of the last commit record that was dropped

	// history has every change made after historyStart. It is not in snapshots.
	history      []change
	historyStart uint64
}

type change struct {
	index uint64
	key   string
}

func newState(from *snapshotState) *state {
	s := &state{
		index: from.Index, historyStart: from.Index, commitRecords: from.CommitRecords, forgotten: from.Forgotten,
		entries:  btree.NewG(32, func(a, b entry) bool { return a.Key < b.Key }),
		sessions: map[controller.SessionID]time.Duration{},
		outcomes: map[string]outcome{},
	}
	maps.Copy(s.sessions, from.Sessions)
	for _, e := range from.Entries {
		s.entries.ReplaceOrInsert(e)
	}
	for _, r := range from.CommitRecords {
		s.outcomes[r.ID] = r.Outcome
	}
	return s
}

func (s *state) snapshot() *snapshotState {
	return &snapshotState{
		Index: s.index, Entries: s.descendants("/"), Sessions: maps.Clone(s.sessions),
		CommitRecords: slices.Clone(s.commitRecords), Forgotten: s.forgotten,
	}
}

// apply is the only mutator.
func (s *state) apply(index uint64, c *command) outcome {
	s.index = index
	switch {
	case c.Commit != nil:
		return s.commitOnce(c.Commit)
	case c.Open > 0:
		s.sessions[controller.SessionID(index)] = c.Open
	case s.sessions[c.End] > 0:
		delete(s.sessions, c.End)
		for _, e := range s.descendants("/") {
			if e.Session == c.End {
				s.remove(e.Key)
			}
		}
	}
	return outcome{Index: index}
}

// commitOnce applies a commit, or returns its earlier outcome if the client has sent it again.
func (s *state) commitOnce(c *commit) outcome {
	if earlier, ok := s.outcomes[c.ID]; ok {
		return earlier
	}
	if c.After < s.forgotten {
		return outcome{Index: s.index, Forgotten: true}
	}
	result := s.commit(c)
	s.commitRecords = append(s.commitRecords, commitRecord{c.ID, result})
	s.outcomes[c.ID] = result
	if len(s.commitRecords) > maxCommitRecords {
		delete(s.outcomes, s.commitRecords[0].ID)
		s.forgotten = s.commitRecords[0].Outcome.Index
		s.commitRecords = s.commitRecords[1:]
	}
	return result
}

func (s *state) commit(c *commit) outcome {
	if c.Session != 0 && s.sessions[c.Session] == 0 {
		return outcome{Index: s.index, SessionLost: true}
	}
	for _, cond := range c.If {
		if s.get(cond.Key).Version != cond.Version {
			return outcome{Index: s.index, Conflict: cond.Key}
		}
	}
	for _, w := range c.Then {
		if w.Delete {
			for _, e := range s.descendants(w.Key) {
				s.remove(e.Key)
			}
			s.remove(w.Key)
			continue
		}
		e := entry{Key: w.Key, Value: w.Value, Version: controller.Version(s.index)}
		if w.Ephemeral {
			e.Session = c.Session
		}
		s.entries.ReplaceOrInsert(e)
		s.recordChange(w.Key)
	}
	return outcome{Index: s.index}
}

func (s *state) remove(key string) {
	if _, existed := s.entries.Delete(entry{Key: key}); existed {
		s.recordChange(key)
	}
}

func (s *state) recordChange(key string) {
	s.history = append(s.history, change{s.index, key})
	if len(s.history) > maxHistory {
		s.historyStart = s.history[0].index
		s.history = s.history[1:]
	}
}

func (s *state) get(key string) entry {
	e, _ := s.entries.Get(entry{Key: key})
	e.Key = key
	return e
}

func (s *state) children(key string) []entry {
	return slices.DeleteFunc(s.descendants(key), func(e entry) bool { return !changes.Covers(key, e.Key) })
}

// descendants returns every key below key, at any depth, in order.
func (s *state) descendants(key string) (found []entry) {
	dir := strings.TrimSuffix(key, "/")
	s.entries.AscendRange(entry{Key: dir + "/"}, entry{Key: dir + string(rune('/'+1))}, func(e entry) bool {
		found = append(found, e)
		return true
	})
	return found
}

// changedAfter returns what a watch on key has missed since index. Zero is a new watch.
func (s *state) changedAfter(index uint64, key string) controller.WatchEvent {
	if index == 0 || index < s.historyStart {
		return controller.WatchEvent{Resync: true}
	}
	var keys []string
	first := sort.Search(len(s.history), func(i int) bool { return s.history[i].index > index })
	for _, c := range s.history[first:] {
		if changes.Covers(key, c.key) {
			keys = append(keys, c.key)
		}
	}
	slices.Sort(keys)
	return controller.WatchEvent{Keys: slices.Compact(keys)}
}
