package sim

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
	"github.com/brokerkit/brokerkit/internal/txncore"
)

var (
	errNotCoordinator = errors.New("not the coordinator")
	errLoading        = errors.New("still loading")
)

// coordinator drives a coordinator's core for one leader epoch of its journal, as
// internal/shard/host does on a replica.Journal.
type coordinator struct {
	*confirmer
	// inheritedEnd is where the log ended when the epoch began. The replay waits until that is
	// committed.
	inheritedEnd int64
	// core is nil until the replay. It holds groups, which have an oracle, transactions or share state.
	core         coordinatorCore
	groups       *coordinatorcore.Shard
	oracle       *coordinatorOracle
	transactions *txncore.Shard
	shares       *sharestatecore.Shard

	commitWaits []replicacore.Ticket
	unanswered  int
	timerAt     time.Time
}

// coordinatorCore is what the driver needs of any kind of coordinator.
type coordinatorCore interface {
	begin()
	// end passes on what an event has given rise to, after its writes.
	end()

	Start()
	NextWrite() *shard.Batch
	Appended(error)
	Committed()
	Deadline() (time.Time, bool)
	Tick() bool
	Abandon(error)
	Check() error
}

// loadedCoordinator returns nil unless r, which may be nil, has a coordinator that has loaded.
func (r *replica) loadedCoordinator() *coordinator {
	if r == nil || r.coordinator == nil || r.coordinator.core == nil {
		return nil
	}
	return r.coordinator
}

// scheduleCoordinator runs updateCoordinator after a short delay. Until then the coordinator serves
// as before, even if its epoch has ended.
func (r *replica) scheduleCoordinator() {
	c := r.coordinator
	idle := c == nil && !r.core.Leading() || c != nil && c.core != nil && len(c.commitWaits) == 0 && c.leads()
	if !r.oracle.isJournal() || r.coordinatorScheduled || idle {
		return
	}
	r.coordinatorScheduled = true
	r.p.after(r.w.upTo(pick(r.w, time.Millisecond, time.Millisecond, 30*time.Millisecond)), func() {
		r.coordinatorScheduled = false
		r.updateCoordinator()
	})
}

// updateCoordinator passes on commits, and loads or unloads the coordinator to match the replica's leadership.
func (r *replica) updateCoordinator() {
	if c := r.coordinator; c != nil {
		c.followCommits()
		if !c.leads() {
			c.unload()
		}
	}
	if r.coordinator == nil && r.core.Leading() {
		r.coordinator = &coordinator{confirmer: r.newConfirmer(), inheritedEnd: r.log.EndOffset()}
	}
	if c := r.coordinator; c != nil && c.core == nil && r.core.HighWatermark() >= c.inheritedEnd {
		c.load()
	}
}

func (c *coordinator) load() {
	switch {
	case c.w.shares != nil:
		c.loadShares()
	case c.r.oracle == c.w.journal:
		c.loadGroups()
	default:
		c.loadTransactions()
	}
}

func (c *coordinator) unload() {
	c.r.coordinator = nil
	if c.core == nil {
		return
	}
	c.w.note("coordinator unloaded", "broker %d, epoch %d", c.r.p.id, c.epoch)
	if c.unanswered > 0 {
		c.w.stats["requests abandoned"]++
	}
	c.core.Abandon(errNotCoordinator)
	if c.unanswered != 0 {
		c.w.failf("the coordinator of epoch %d left %d requests unanswered", c.epoch, c.unanswered)
	}
}

// followCommits tells the shard of each append that has committed. It keeps waiting while the ISR
// is too small. Any other failure means that the epoch has ended.
func (c *coordinator) followCommits() {
	for len(c.commitWaits) > 0 {
		if done, err := c.commitWaits[0].Outcome(); !done || err != nil {
			return
		}
		c.commitWaits = c.commitWaits[1:]
		c.step(c.core.Committed)
	}
}

// step gives the core one event.
func (c *coordinator) step(event func()) {
	w := c.w
	s := c.core
	now := c.w.now()
	s.begin()
	event()
	for b := s.NextWrite(); b != nil; b = s.NextWrite() {
		s.Appended(c.append(*b))
	}
	s.end()
	if err := s.Check(); err != nil {
		w.failf("the coordinator of epoch %d: %w", c.epoch, err)
	}
	if due, ok := s.Deadline(); ok && (c.timerAt.IsZero() || due.Before(c.timerAt)) {
		c.timerAt = due
		c.r.p.after(due.Sub(now), func() {
			if c.r.coordinator == c && c.timerAt.Equal(due) {
				c.timerAt = time.Time{}
				c.step(func() { s.Tick() })
			}
		})
	}
}

// append adds a batch to the journal. It takes one offset of the model log.
func (c *coordinator) append(b shard.Batch) error {
	r := c.r
	if err := r.core.CheckAppend(c.epoch, true); err != nil {
		c.w.stats["journal refused"]++
		return err
	}
	var offset int64
	if b.Producer == nil && b.Marker == nil {
		offset = r.write()
	} else {
		var err error
		if offset, err = c.appendInTransaction(b); err != nil {
			return err
		}
	}
	c.w.batches[r.log.at(offset).id] = b
	if c.oracle != nil && b.Producer == nil {
		for _, rec := range b.Records {
			c.oracle.appended(rec, journalLocation{r.log.at(offset), offset})
		}
	}
	c.commitWaits = append(c.commitWaits, r.core.Ticket(offset+1, true))
	r.applyEffects(r.core.Tick(c.w.now()))
	return nil
}

// A request is what a client asks of a coordinator that has loaded.
type request[T any] func(c *coordinator, reply func(T, error))

// serve runs a request in whatever coordinator the process has for a journal.
func serve[T any](p *process, journal *partitionOracle, req request[T], reply func(T, error)) {
	var none T
	r := p.replicas[journal.partition]
	switch {
	case r == nil || r.coordinator == nil:
		reply(none, errNotCoordinator)
	case r.coordinator.core == nil:
		p.w.stats["coordinator loading"]++
		reply(none, errLoading)
	default:
		c := r.coordinator
		answered := false
		if c.epoch < journal.state.LeaderEpoch {
			p.w.stats["zombie coordinator asked"]++
		}
		c.unanswered++
		reply := confirmedReply(c, reply)
		c.step(func() {
			req(c, func(result T, err error) {
				if answered {
					p.w.failf("the coordinator of epoch %d answered a request twice", c.epoch)
				}
				answered = true
				c.unanswered--
				reply(result, err)
			})
		})
	}
}
