package sharestatecore

import (
	"cmp"
	"fmt"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Initialize creates a key's state, or resets it. The reply says whether it wrote.
func (s *Shard) Initialize(req InitializeRequest, reply func(wrote bool, err error)) {
	if err := cmp.Or(req.Key.Check(), checkEpoch("state", req.StateEpoch), checkStartOffset(req.StartOffset)); err != nil {
		reply(false, err)
		return
	}
	next := entry{StateEpoch: req.StateEpoch, LeaderEpoch: NoEpoch, WrittenEpoch: NoEpoch, StartOffset: req.StartOffset}
	e, exists := s.entries[req.Key]
	switch limit := s.checkGrowth(req.Key, next, false); {
	case exists && req.StateEpoch < e.StateEpoch:
		s.afterCommit(shard.RefuseWith(reply, fencedState(e, req.StateEpoch)))
	case exists && req.StateEpoch == e.StateEpoch:
		// A repeat may arrive after records have been acknowledged, and must not bring them back.
		s.afterCommit(shard.ReplyWith(reply, false))
	case limit != nil:
		reply(false, limit)
	default:
		s.store(s.snapshotsOf(req.Key, next), shard.ReplyWith(reply, true))
	}
}

// ReadResult is the answer to a [ReadRequest].
type ReadResult struct {
	State
	// Wrote is set if the read raised the leader epoch.
	Wrote bool
}

// Read returns a key's state, once the reader's epoch is committed as the only one that may write.
func (s *Shard) Read(req ReadRequest, reply func(ReadResult, error)) {
	if err := cmp.Or(req.Key.Check(), checkEpoch("leader", req.LeaderEpoch)); err != nil {
		reply(ReadResult{}, err)
		return
	}
	switch e, exists := s.entries[req.Key]; {
	case !exists:
		s.afterCommit(shard.RefuseWith(reply, ErrUninitialized))
	case req.LeaderEpoch < e.LeaderEpoch:
		s.afterCommit(shard.RefuseWith(reply, fencedLeader(e, req.LeaderEpoch)))
	case req.LeaderEpoch == e.LeaderEpoch:
		s.afterCommit(shard.ReplyWith(reply, ReadResult{State: e.state()}))
	default:
		e.LeaderEpoch = req.LeaderEpoch
		s.store(s.snapshotsOf(req.Key, e), shard.ReplyWith(reply, ReadResult{State: e.state(), Wrote: true}))
	}
}

// Write merges a leader's changes into a key's state. It appends even if nothing changes, so that
// success always proves that neither the leader nor this coordinator had been replaced.
func (s *Shard) Write(req WriteRequest, reply func(struct{}, error)) {
	err := cmp.Or(req.Key.Check(), checkEpoch("leader", req.LeaderEpoch), checkEpoch("state", req.StateEpoch),
		checkStartOffset(req.StartOffset), checkRangeCount(len(req.Ranges)), checkRanges(req.Ranges))
	if err != nil {
		reply(struct{}{}, err)
		return
	}
	changes, err := s.decideWrite(req)
	if err != nil {
		s.afterCommit(shard.RefuseWith(reply, err))
		return
	}
	s.store(changes, shard.ReplyWith(reply, struct{}{}))
}

func (s *Shard) decideWrite(req WriteRequest) ([]change, error) {
	e, exists := s.entries[req.Key]
	switch {
	case !exists:
		return nil, ErrUninitialized
	case req.LeaderEpoch < e.LeaderEpoch:
		return nil, fencedLeader(e, req.LeaderEpoch)
	case req.StateEpoch != e.StateEpoch:
		return nil, fencedState(e, req.StateEpoch)
	case req.LeaderEpoch > e.LeaderEpoch:
		return nil, ErrNotRead
	}
	changes := s.changesOf(e, req)
	return changes, s.checkGrowth(req.Key, changes[len(changes)-1].next, mayUseHeadroom(e, req))
}

// Summarize returns the summary of a key's state. If it has none, its epochs are [NoEpoch] and its
// start offset is [NoOffset].
func (s *Shard) Summarize(key Key, reply func(Summary, error)) {
	if err := key.Check(); err != nil {
		reply(Summary{}, err)
		return
	}
	summary := Summary{StateEpoch: NoEpoch, LeaderEpoch: NoEpoch, StartOffset: NoOffset}
	if e, exists := s.entries[key]; exists {
		summary = e.summary()
	}
	s.afterCommit(shard.ReplyWith(reply, summary))
}

// Delete removes a key's state, if it has any. The reply says whether it wrote.
func (s *Shard) Delete(req DeleteRequest, reply func(wrote bool, err error)) {
	if err := req.Key.Check(); err != nil {
		reply(false, err)
		return
	}
	switch e, exists := s.entries[req.Key]; {
	case !exists:
		s.afterCommit(shard.ReplyWith(reply, false))
	case req.StateEpoch != NoEpoch && req.StateEpoch < e.StateEpoch:
		s.afterCommit(shard.RefuseWith(reply, fencedState(e, req.StateEpoch)))
	default:
		s.store([]change{{kind: deletion, key: req.Key}}, shard.ReplyWith(reply, true))
	}
}

func fencedLeader(e entry, epoch int32) error {
	return fmt.Errorf("%w: its leader epoch is %d, not %d", ErrFencedLeader, e.LeaderEpoch, epoch)
}

func fencedState(e entry, epoch int32) error {
	return fmt.Errorf("%w: its state epoch is %d, not %d", ErrFencedState, e.StateEpoch, epoch)
}
