package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

type kind int

const (
	kill kind = iota
	pause
	partition
	oneWay
	storeLoss
	fullDisk
	wipe
	flip
	reassign
	deletion
	kinds
)

func (k kind) String() string {
	return [kinds]string{
		"kill -9", "pause", "partition", "one-way partition", "loss of the store",
		"full disk", "wiped disk", "flipped bit", "reassignment", "topic deletion",
	}[k]
}

// destroys reports whether a kind takes away a copy of acknowledged records.
func (k kind) destroys() bool { return k == wipe || k == flip }

// hasVictims reports whether a kind is aimed at brokers.
func (k kind) hasVictims() bool { return k != storeLoss && k != reassign && k != deletion }

// A fault is one step of a schedule.
type fault struct {
	kind kind
	// victims are ranks: 0 is the controller as the round begins, and the rest follow by id.
	victims []int
	// after counts from the start of the round.
	after, lasts time.Duration
	// seed makes the fault's remaining choices.
	seed uint64
}

// A round is faults that overlap. It begins with a healthy cluster.
type round []fault

// schedule returns rounds with at least n faults. Kinds are dealt like cards, so that all
// come up early and equally often. A longer schedule begins with the shorter.
func schedule(seed, stream uint64, brokers, n int) (rounds []round) {
	rng := rand.New(rand.NewPCG(seed, stream))
	var deck []kind
	for n > 0 {
		var r round
		for size := 3 + rng.IntN(3); len(r) < size; {
			i := slices.IndexFunc(deck, r.admits)
			if i < 0 {
				for _, k := range rng.Perm(int(kinds)) {
					deck = append(deck, kind(k))
				}
				continue
			}
			r = append(r, r.next(rng, deck[i], brokers))
			deck = slices.Delete(deck, i, i+1)
		}
		rounds, n = append(rounds, r), n-len(r)
	}
	return rounds
}

// admits keeps a round within what the product promises to survive: a copy is destroyed
// only when all are in sync, so that it is never the last one that can be elected.
func (r round) admits(k kind) bool {
	if len(r) == 0 {
		return true
	}
	if k.destroys() || slices.ContainsFunc(r, func(f fault) bool { return f.kind == k }) {
		return false
	}
	return !r[0].kind.destroys() || !k.hasVictims() || !slices.ContainsFunc(r[1:], func(f fault) bool { return f.kind.hasVictims() })
}

func (r round) next(rng *rand.Rand, k kind, brokers int) fault {
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(rng.Int64N(int64(most-least)))).Round(time.Millisecond)
	}
	f := fault{kind: k, lasts: between(0, 3*sessionTimeout/2), seed: rng.Uint64()}
	if k == pause || k == partition || k == oneWay || k == storeLoss {
		f.lasts = between(5*sessionTimeout/4, 5*sessionTimeout/2)
	}
	if len(r) > 0 {
		f.after = between(0, 2*sessionTimeout)
	}
	if !k.hasVictims() {
		return f
	}
	// A process takes one fault at a time, and a destroyed copy's broker no other at all.
	f.victims = rng.Perm(brokers)
	gentle := k.destroys() || len(r) > 0 && r[0].kind.destroys()
	for _, other := range r {
		if other.kind.destroys() || k <= pause && other.kind <= pause {
			f.victims = slices.DeleteFunc(f.victims, func(v int) bool { return slices.Contains(other.victims, v) })
		}
	}
	count := 1
	switch {
	case gentle || rng.IntN(3) > 0:
	case k == kill && !slices.ContainsFunc(r, func(f fault) bool { return f.kind == pause }):
		count = 2 + rng.IntN(brokers-1)
	default:
		count = 2
	}
	f.victims = f.victims[:min(count, len(f.victims))]
	if len(f.victims) == 0 { // all are being killed, so it waits until they are back
		killing := r[slices.IndexFunc(r, func(f fault) bool { return f.kind == kill })]
		f.victims, f.after = killing.victims[:1], killing.after+killing.lasts+sessionTimeout/4
	}
	return f
}

func TestEachDefaultScheduleHasEveryKind(t *testing.T) {
	for stream := range stores {
		seen := map[kind]bool{}
		for _, f := range slices.Concat(schedule(1, uint64(stream), 4, 2*int(kinds))...) {
			seen[f.kind] = true
		}
		require.Len(t, seen, int(kinds))
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	short, long := schedule(7, 0, 5, 100), schedule(7, 0, 5, 1000)
	require.Equal(t, short, long[:len(short)])
	require.NotEqual(t, short, schedule(8, 0, 5, 100))
}
