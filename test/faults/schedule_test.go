package faults

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A fault is one step of a schedule.
type fault struct {
	card
	// victims are ranks: 0 is the controller as the round begins, and the rest follow by id.
	victims []int
	// after counts from when the round's major fault has taken effect.
	after, lasts time.Duration
	// seed makes the fault's remaining choices.
	seed uint64
}

// A round is faults that overlap. It begins with a healthy cluster, and only its first
// fault may be a major one. So a copy of the records is destroyed only while all copies
// are sound and in sync, and some sound copy of each acknowledged record survives.
type round struct {
	// backups are faults of later rounds, whose backups are taken as this one begins.
	backups []fault
	faults  []fault
	// staysFull is set if a disk that an earlier round filled is still full.
	staysFull bool
}

// A dealer makes rounds. Kinds are dealt like cards, from a deck of major ones and a deck
// of minor ones, so that all come up early and equally often.
type dealer struct {
	rng          *rand.Rand
	store        string
	brokers      int
	major, minor []card
	// waiting has the faults whose backups have been taken, by the round in which each is due.
	waiting map[int]fault
	// fullUntil is the first round in which no disk stays full.
	fullUntil int
	// once is set if the deck of major faults is not refilled, and backups are used in order.
	once bool
}

// schedule returns rounds with at least n faults, of which a longer schedule begins with the
// shorter. If n is zero, they have every minor card, and each card of [shortDeck] once.
func schedule(seed uint64, store string, brokers, n int) (rounds []round) {
	rng := rand.New(rand.NewPCG(seed, uint64(slices.Index(stores, store))))
	d := dealer{rng: rng, store: store, brokers: brokers, waiting: map[int]fault{}}
	if n == 0 {
		d.once = true
		d.major = shuffled(rng, shortDeck(seed, store))
		slices.SortStableFunc(d.major, func(a, b card) int { return shortOrder(a) - shortOrder(b) })
	}
	unseen, count := slices.Concat(d.major, cards(store, false)), 0
	for count < n || n == 0 && (len(unseen) > 0 || len(rounds) < d.fullUntil) {
		r := d.deal(len(rounds))
		for _, f := range r.faults {
			unseen = slices.DeleteFunc(unseen, func(c card) bool { return c == f.card })
		}
		rounds, count = append(rounds, r), count+len(r.faults)
	}
	return rounds
}

// shortDeck has every major kind. A kind that acts on the store has both of its variants, as has
// any that -only selects. Of the rest, the stores take the variants in turn.
func shortDeck(seed uint64, store string) []card {
	turn := seed + uint64(slices.Index(stores, store))
	return slices.DeleteFunc(cards(store, true), func(c card) bool {
		divided := *only == "" && len(names[c.kind]) == 2 && !c.kind.revertsStore()
		return divided && c.hot == ((turn+uint64(c.kind))%2 == 0)
	})
}

// shortOrder puts the faults with backups first, so that no round is spent waiting for one to age.
// Snapshots precede copies: Raft's voters do not give way to a snapshot from before a restored copy.
func shortOrder(c card) int {
	switch {
	case c.kind == restoredSnapshot:
		return 0
	case c.kind.needsBackup():
		return 1
	}
	return 2
}

func (d *dealer) deal(number int) round {
	r := round{staysFull: number < d.fullUntil}
	if f, due := d.waiting[number]; due {
		r.faults = []fault{f}
		delete(d.waiting, number)
	} else if !r.staysFull {
		d.dealMajor(&r, number)
	}
	for size := 3 + d.rng.IntN(5); len(r.faults) < size; {
		r.faults = append(r.faults, d.next(r, d.draw(&d.minor, false, r.admits)))
	}
	return r
}

// dealMajor draws until it has a fault for this round, or a backup that stops a broker.
func (d *dealer) dealMajor(r *round, number int) {
	for {
		_, taken := d.waiting[number+1]
		suits := func(c card) bool { return c.kind != lastingFullDisk || !taken }
		if d.once && !slices.ContainsFunc(d.major, suits) {
			return
		}
		f := d.next(*r, d.draw(&d.major, true, suits))
		if f.kind == lastingFullDisk {
			d.fullUntil = number + 2
			if _, taken := d.waiting[d.fullUntil]; !taken {
				d.fullUntil += d.rng.IntN(2)
			}
		}
		if !f.kind.needsBackup() {
			r.faults = []fault{f}
			return
		}
		due := number + backupAge
		if !d.once {
			due += d.rng.IntN(3)
		}
		d.postpone(f, due)
		r.backups = append(r.backups, f)
		if f.backupIsCold() {
			return
		}
	}
}

// backupAge is the least number of rounds between a backup and its use.
const backupAge = 2

// postpone gives a fault the first free round from due on.
func (d *dealer) postpone(f fault, due int) {
	for {
		if _, taken := d.waiting[due]; !taken {
			d.waiting[due] = f
			return
		}
		due++
	}
}

// draw takes the first card that suits, and shuffles in more if none does.
func (d *dealer) draw(deck *[]card, major bool, suits func(card) bool) card {
	for !slices.ContainsFunc(*deck, suits) {
		more := cards(d.store, major)
		d.rng.Shuffle(len(more), func(i, j int) { more[i], more[j] = more[j], more[i] })
		*deck = append(*deck, more...)
	}
	i := slices.IndexFunc(*deck, suits)
	c := (*deck)[i]
	*deck = slices.Delete(*deck, i, i+1)
	return c
}

func (r round) find(k kind) int {
	return slices.IndexFunc(r.faults, func(f fault) bool { return f.kind == k })
}

// admits reports whether a minor fault may join the round.
func (r round) admits(c card) bool {
	switch {
	case r.find(c.kind) >= 0:
		return false
	case c.kind == fullDisk: // its end would make room
		return !r.staysFull && r.find(lastingFullDisk) < 0 && r.find(allDisksFull) < 0
	case c.kind == deletion: // the store must know the topic, and the disks have room for the next
		return !slices.ContainsFunc(r.faults, func(f fault) bool { return f.kind.revertsStore() || f.kind == allDisksFull })
	}
	return true
}

func (d *dealer) next(r round, c card) fault {
	between := func(least, most time.Duration) time.Duration {
		return (least + time.Duration(d.rng.Int64N(int64(most-least)))).Round(time.Millisecond)
	}
	k := c.kind
	f := fault{card: c, lasts: between(0, 3*sessionTimeout/2), seed: d.rng.Uint64()}
	if k == pause || k == partition || k == oneWay || k == storeLoss {
		f.lasts = between(5*sessionTimeout/4, 5*sessionTimeout/2)
	}
	if !k.major() {
		f.after = between(0, 2*sessionTimeout)
	}
	if !k.hasVictims() {
		return f
	}
	// A process takes one fault at a time.
	f.victims = d.rng.Perm(d.brokers)
	for _, other := range r.faults {
		if k <= pause && (other.kind <= pause || other.kind.major()) {
			f.victims = slices.DeleteFunc(f.victims, func(v int) bool { return slices.Contains(other.victims, v) })
		}
	}
	count := 1
	switch {
	case k.major() || d.rng.IntN(3) > 0:
	case k == kill && r.find(pause) < 0:
		count = 2 + d.rng.IntN(d.brokers-1)
	case len(f.victims) > 2:
		count = 2
	}
	f.victims = f.victims[:min(count, len(f.victims))]
	if len(f.victims) == 0 { // all are being killed, so it waits until they are back
		killing := r.faults[r.find(kill)]
		f.victims, f.after = killing.victims[:1], killing.after+killing.lasts+sessionTimeout/4
	}
	return f
}

func TestTheDefaultSchedulesHaveEveryKindOnEachStoreAndEveryVariantOnSome(t *testing.T) {
	for seed := range uint64(20) {
		anywhere := map[card]bool{}
		for _, store := range stores {
			seen := map[card]bool{}
			for _, r := range schedule(seed, store, 4, 0) {
				for _, f := range r.faults {
					seen[f.card] = true
					anywhere[f.card] = true
				}
			}
			for _, c := range slices.Concat(cards(store, true), cards(store, false)) {
				otherVariant := card{c.kind, !c.hot}
				require.True(t, seen[c] || seen[otherVariant] && !c.kind.revertsStore(), "%v on %s", c, store)
			}
		}
		require.Len(t, anywhere, len(slices.Concat(names[:]...)))
	}
}

func TestASeedFixesTheSchedule(t *testing.T) {
	short, long := schedule(7, "raft", 5, 100), schedule(7, "raft", 5, 1000)
	require.Equal(t, short, long[:len(short)])
	require.NotEqual(t, short, schedule(8, "raft", 5, 100))
}

func TestAMajorFaultMeetsAHealthyClusterAndAnOldBackup(t *testing.T) {
	for seed := range uint64(120) {
		taken := map[uint64]int{}
		for number, r := range schedule(seed, "raft", 3+int(seed%3), []int{0, 1000}[seed%2]) {
			for _, f := range r.backups {
				taken[f.seed] = number
			}
			for i, f := range r.faults {
				if f.kind.major() {
					require.Zero(t, i)
					require.False(t, r.staysFull || slices.ContainsFunc(r.backups, fault.backupIsCold))
				}
				if f.kind.needsBackup() {
					require.Contains(t, taken, f.seed)
					require.GreaterOrEqual(t, number-taken[f.seed], backupAge)
				}
			}
		}
	}
}
