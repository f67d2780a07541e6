package coordinatorcore

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

// errNotCoordinator is what a driver abandons a shard with.
var errNotCoordinator = errors.New("coordinator: not the coordinator of this group")

// A rig drives a shard by hand: its clock and its journal move only when told to.
type rig struct {
	opts  Options
	shard *Shard
	now   time.Time
	uuids int
	// otherUsage is what other shards hold.
	otherUsage Usage

	journal   [][]record.Record // one element for each append
	committed int
	refusal   error // what the journal answers
	onAppend  func(recs []record.Record)
}

func newRig(opts Options) *rig {
	r := &rig{opts: opts, now: time.Unix(1_700_000_000, 0), onAppend: func([]record.Record) {}}
	r.shard = New(opts, r.newUUID)
	r.step((*Shard).Start)
	return r
}

func (r *rig) newUUID() string {
	r.uuids++
	return strconv.Itoa(r.uuids)
}

func (r *rig) step(event func(*Shard)) {
	s := r.shard
	s.Begin(r.now, r.otherUsage)
	event(s)
	for recs := s.NextWrite(); recs != nil; recs = s.NextWrite() {
		if r.refusal == nil {
			r.journal = append(r.journal, recs)
			r.onAppend(recs)
		}
		s.Appended(r.refusal)
	}
	s.TakeTransitions()
}

// commitOne reports whether there was an append to commit.
func (r *rig) commitOne() bool {
	if r.committed == len(r.journal) {
		return false
	}
	r.committed++
	r.step((*Shard).Committed)
	return true
}

// advance moves the clock, and calls between after each timer.
func (r *rig) advance(d time.Duration, between func()) {
	end := r.now.Add(d)
	for at, ok := r.shard.Deadline(); ok && !at.After(end); at, ok = r.shard.Deadline() {
		r.now = at
		r.step(func(s *Shard) { s.Tick() })
		between()
	}
	r.now = end
}

// failOver gives the groups to a new shard. Of the appends in flight, the first
// few survive.
func (r *rig) failOver(surviving int) error {
	r.shard.Abandon(errNotCoordinator)
	r.committed += surviving
	r.journal = r.journal[:r.committed]
	s, err := r.replayed(slices.Concat(r.journal...))
	if err != nil {
		return err
	}
	r.shard = s
	r.step((*Shard).Start)
	return nil
}

func (r *rig) replayed(recs []record.Record) (*Shard, error) {
	s := New(r.opts, r.newUUID)
	for _, rec := range recs {
		if err := s.Replay(rec); err != nil {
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

func durableState(s *Shard) map[string]string {
	state := map[string]string{}
	for id, g := range s.groups {
		for tp, p := range g.offsets.byPartition {
			state[id+" "+tp.String()] = fmt.Sprint(*p)
		}
		if g.stored != nil {
			state[id] = string(encodeSnapshot(g.stored))
		}
	}
	return state
}

// subscription encodes topics in the layout of version 0.
func subscription(topics ...string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: topics}).AppendTo(nil)
}
