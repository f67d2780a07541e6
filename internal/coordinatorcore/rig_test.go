package coordinatorcore

import (
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/shard"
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

	journal   []shard.Batch
	committed int
	refusal   error // what the journal answers
	onAppend  func(shard.Batch)

	transitions []Transition
}

func newRig(opts Options) *rig {
	r := &rig{opts: opts, now: time.Unix(1_700_000_000, 0), onAppend: func(shard.Batch) {}}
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
	for b := s.NextWrite(); b != nil; b = s.NextWrite() {
		if r.refusal == nil {
			r.journal = append(r.journal, *b)
			r.onAppend(*b)
		}
		s.Appended(r.refusal)
	}
	r.transitions = append(r.transitions, s.TakeTransitions()...)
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
	s, err := r.replayed(r.journal)
	if err != nil {
		return err
	}
	r.shard = s
	r.step((*Shard).Start)
	return nil
}

func (r *rig) replayed(journal []shard.Batch) (*Shard, error) {
	s := New(r.opts, r.newUUID)
	for _, b := range journal {
		if b.Marker != nil {
			s.ReplayMarker(b.Marker.Marker)
		}
		for _, rec := range b.Records {
			if err := s.replay(b.Producer, rec); err != nil {
				return nil, err
			}
		}
	}
	return s, nil
}

// checkReplay requires that the journal, whole or compacted, rebuilds what the shard holds.
func (r *rig) checkReplay() error {
	for _, journal := range [][]shard.Batch{r.journal, compacted(r.journal)} {
		again, err := r.replayed(journal)
		if err != nil {
			return err
		}
		if got, want := durableState(again), durableState(r.shard); !reflect.DeepEqual(got, want) {
			return fmt.Errorf("the journal replays to\n%q\nand the shard holds\n%q", got, want)
		}
	}
	return nil
}

// compacted cleans a journal up to its oldest open transaction. There it keeps the last committed
// record of each key, unless that deletes it, and the markers.
func compacted(journal []shard.Batch) []shard.Batch {
	aborted, stable := outcomes(journal)
	last := map[string]*record.Record{}
	for i, b := range journal[:stable] {
		for j, rec := range b.Records {
			if !aborted[i] {
				last[string(rec.Key)] = &b.Records[j]
			}
		}
	}
	var kept []shard.Batch
	for _, b := range journal[:stable] {
		cleaned := shard.Batch{Producer: b.Producer, Marker: b.Marker}
		for j, rec := range b.Records {
			if last[string(rec.Key)] == &b.Records[j] && rec.Value != nil {
				cleaned.Records = append(cleaned.Records, rec)
			}
		}
		if cleaned.Records != nil || cleaned.Marker != nil {
			kept = append(kept, cleaned)
		}
	}
	return append(kept, journal[stable:]...)
}

// outcomes returns which batches are aborted, and the index of the first that is still open.
func outcomes(journal []shard.Batch) (aborted map[int]bool, stable int) {
	aborted = map[int]bool{}
	open := map[int64][]int{}
	for i, b := range journal {
		if b.Producer != nil {
			open[b.Producer.ID] = append(open[b.Producer.ID], i)
		}
		if b.Marker != nil {
			for _, j := range open[b.Marker.ProducerID] {
				aborted[j] = !b.Marker.Commit
			}
			delete(open, b.Marker.ProducerID)
		}
	}
	stable = len(journal)
	for _, batches := range open {
		stable = min(stable, batches[0])
	}
	return aborted, stable
}

func durableState(s *Shard) map[string]string {
	state := map[string]string{}
	for id, g := range s.groups {
		for tp, p := range g.offsets.byPartition {
			state[id+" "+tp.String()] = fmt.Sprint(*p)
		}
		for tp, pending := range g.offsets.pending {
			state[id+" "+tp.String()+" pending"] = fmt.Sprint(pending)
		}
		if g.consumer != nil {
			for _, c := range g.consumer.Snapshot() {
				key, value := c.Encode(id)
				state[string(key)] = string(value)
			}
		}
		if g.share != nil {
			for _, c := range g.share.Snapshot() {
				key, value := c.Encode(id)
				state[string(key)] = string(value)
			}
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
