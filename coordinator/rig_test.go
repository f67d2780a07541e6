package coordinator

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

// A rig drives a shard by hand: its clock and its journal move only when told to.
type rig struct {
	opts  Options
	shard *shard
	now   time.Time
	uuids int

	journal   [][]record.Record // one element for each append
	committed int
	refusal   error // what the journal answers
	onAppend  func(recs []record.Record)
}

func newRig(opts Options) *rig {
	r := &rig{opts: opts, now: time.Unix(1_700_000_000, 0), onAppend: func([]record.Record) {}}
	r.shard = newShard(opts.withDefaults(), r.newUUID)
	r.step((*shard).start)
	return r
}

func (r *rig) newUUID() string {
	r.uuids++
	return strconv.Itoa(r.uuids)
}

func (r *rig) step(event func(*shard)) {
	s := r.shard
	s.now = r.now
	event(s)
	for recs := s.nextWrite(); recs != nil; recs = s.nextWrite() {
		if r.refusal == nil {
			r.journal = append(r.journal, recs)
			r.onAppend(recs)
		}
		s.appended(r.refusal)
	}
	s.notes = nil
}

// commitOne reports whether there was an append to commit.
func (r *rig) commitOne() bool {
	if r.committed == len(r.journal) {
		return false
	}
	r.committed++
	r.step((*shard).committed)
	return true
}

// advance moves the clock, and calls between after each timer.
func (r *rig) advance(d time.Duration, between func()) {
	end := r.now.Add(d)
	for at, ok := r.shard.nextDeadline(); ok && !at.After(end); at, ok = r.shard.nextDeadline() {
		r.now = at
		r.step(func(s *shard) { s.tick() })
		between()
	}
	r.now = end
}

// failOver gives the groups to a new shard. Of the appends in flight, the first
// few survive.
func (r *rig) failOver(surviving int) error {
	r.shard.abandon(ErrNotCoordinator)
	r.committed += surviving
	r.journal = r.journal[:r.committed]
	s, err := r.replayed(slices.Concat(r.journal...))
	if err != nil {
		return err
	}
	r.shard = s
	r.step((*shard).start)
	return nil
}

func (r *rig) replayed(recs []record.Record) (*shard, error) {
	s := newShard(r.opts.withDefaults(), r.newUUID)
	for _, rec := range recs {
		if err := s.replay(rec); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// checkReplay requires that the journal, whole or compacted, rebuilds what the shard holds.
func (r *rig) checkReplay() error {
	whole := slices.Concat(r.journal...)
	for _, recs := range [][]record.Record{whole, compacted(whole)} {
		again, err := r.replayed(recs)
		if err != nil {
			return err
		}
		if got, want := durableState(again), durableState(r.shard); !reflect.DeepEqual(got, want) {
			return fmt.Errorf("the journal replays to\n%q\nand the shard holds\n%q", got, want)
		}
	}
	return nil
}

// compacted keeps the last record of each key, unless that deletes it.
func compacted(recs []record.Record) []record.Record {
	last := map[string]int{}
	for i, rec := range recs {
		last[string(rec.Key)] = i
	}
	var kept []record.Record
	for i, rec := range recs {
		if last[string(rec.Key)] == i && rec.Value != nil {
			kept = append(kept, rec)
		}
	}
	return kept
}

func durableState(s *shard) map[string]string {
	state := map[string]string{}
	for id, g := range s.groups {
		for tp, o := range g.offsets {
			state[id+" "+tp.String()] = fmt.Sprint(o.Offset, o.TopicID, o.LeaderEpoch, o.Metadata, o.Committed, o.Expires)
		}
		if g.stored != nil {
			state[id] = string(encodeSnapshot(g.stored))
		}
	}
	return state
}

// check runs the invariants that hold between events.
func (s *shard) check() error {
	timers := 1 + min(len(s.writes.waiters), 1)
	for _, g := range s.groups {
		if err := g.check(); err != nil {
			return fmt.Errorf("group %q in state %v: %w", g.id, g.state, err)
		}
		timers += len(g.members) + len(g.invited) + min(g.phase.slot, 1)
	}
	if len(s.timers.heap) != timers {
		return fmt.Errorf("%d timers are running, want %d", len(s.timers.heap), timers)
	}
	return nil
}

func (g *group) check() error {
	support, static, joining := map[string]int{}, map[string]*member{}, 0
	for id, m := range g.members {
		for _, p := range m.protocols {
			support[p.Name]++
		}
		if m.instanceID != "" {
			static[m.instanceID] = m
		}
		if m.onJoin != nil {
			joining++
		}
		if m.id != id || m.session.slot == 0 || m.onSync != nil && g.state != CompletingRebalance {
			return fmt.Errorf("member %s is misfiled, cannot expire or waits for no plan: %+v", id, m)
		}
	}
	switch empty := len(g.members) == 0; {
	case !maps.Equal(support, g.support) || !maps.Equal(static, g.static) || joining != g.joining:
		return fmt.Errorf("an index is out of step: %v, %v, %d", g.support, g.static, g.joining)
	case empty != (g.state == Empty):
		return fmt.Errorf("it has %d members", len(g.members))
	case empty != (g.leader == nil) || !empty && g.members[g.leader.id] != g.leader:
		return fmt.Errorf("its leader is %+v", g.leader)
	case !empty && !slices.ContainsFunc(g.leader.protocols, g.isCommon):
		return fmt.Errorf("no protocol is common: %v", g.support)
	case joining > 0 && g.state != PreparingRebalance:
		return fmt.Errorf("%d joins are waiting", joining)
	case g.state == PreparingRebalance && g.phase.slot == 0:
		return fmt.Errorf("generation %d's successor has no deadline", g.generation)
	}
	return nil
}

// subscription encodes topics in the layout of version 0.
func subscription(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}
