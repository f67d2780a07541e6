package sim

import (
	"errors"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

var (
	errNotCoordinator = errors.New("not the coordinator")
	errLoading        = errors.New("still loading")
)

// coordinator drives a coordinator's core for one leader epoch of the journal, as
// internal/shard/host does on a replica.Journal.
type coordinator struct {
	r     *replica
	w     *world
	epoch int32
	// inheritedEnd is where the log ended when the epoch began. The replay waits until that is
	// committed.
	inheritedEnd int64
	// shard is nil until the replay.
	shard  *coordinatorcore.Shard
	oracle *coordinatorOracle

	commitWaits []replicacore.Ticket
	unanswered  int
	timerAt     time.Time

	confirming []confirmation
	retrying   bool
}

// scheduleCoordinator runs updateCoordinator after a short delay. Until then the coordinator serves
// as before, even if its epoch has ended.
func (r *replica) scheduleCoordinator() {
	c := r.coordinator
	idle := c == nil && !r.core.Leading() || c != nil && c.shard != nil && len(c.commitWaits) == 0 && c.leads()
	if r.oracle != r.w.journal || r.coordinatorScheduled || idle {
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
		r.coordinator = &coordinator{r: r, w: r.w, epoch: r.core.State().LeaderEpoch, inheritedEnd: r.log.EndOffset()}
	}
	if c := r.coordinator; c != nil && c.shard == nil && r.core.HighWatermark() >= c.inheritedEnd {
		c.load()
	}
}

func (c *coordinator) leads() bool { return c.r.core.CheckLeader(c.epoch) == nil }

func (c *coordinator) load() {
	w := c.w
	c.shard = coordinatorcore.New(w.groupOptions(), w.newUUID)
	c.oracle = w.groupOracle.newCoordinatorOracle(c.epoch)
	for i, batch := range c.r.log.records {
		for _, rec := range w.batches[batch.id] {
			c.oracle.replayed(rec, journalLocation{batch, c.r.log.start + int64(i)})
			if err := c.shard.Replay(rec); err != nil {
				w.failf("broker %d cannot load its groups: %w", c.r.p.id, err)
			}
		}
	}
	c.step((*coordinatorcore.Shard).Start)
	held := c.shard.Usage()
	w.note("coordinator loaded", "broker %d, epoch %d, %+v", c.r.p.id, c.epoch, held)
	if held.Members > 0 {
		w.stats["members restored"]++
	}
}

func (w *world) groupOptions() coordinatorcore.Options {
	return coordinatorcore.Options{InitialDelay: w.initialDelay, MinSessionTimeout: memberSession, CommitTimeout: commitTimeout}
}

func (w *world) newUUID() string {
	w.uuids++
	return strconv.Itoa(w.uuids)
}

func (c *coordinator) unload() {
	c.r.coordinator = nil
	if c.shard == nil {
		return
	}
	c.w.note("coordinator unloaded", "broker %d, epoch %d", c.r.p.id, c.epoch)
	if c.unanswered > 0 {
		c.w.stats["requests abandoned"]++
	}
	c.shard.Abandon(errNotCoordinator)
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
		c.step((*coordinatorcore.Shard).Committed)
	}
}

// step gives the core one event.
func (c *coordinator) step(event func(*coordinatorcore.Shard)) {
	w := c.w
	s := c.shard
	now := c.w.now()
	s.Begin(now, coordinatorcore.Usage{})
	event(s)
	for b := s.NextWrite(); b != nil; b = s.NextWrite() {
		s.Appended(c.append(b.Records))
	}
	for _, n := range s.TakeTransitions() {
		w.note("group "+n.State.String(), "%s, generation %d, in epoch %d: %s", n.Group, n.Generation, c.epoch, n.Reason)
	}
	if err := s.Check(); err != nil {
		w.failf("the coordinator of epoch %d: %w", c.epoch, err)
	}
	if due, ok := s.Deadline(); ok && (c.timerAt.IsZero() || due.Before(c.timerAt)) {
		c.timerAt = due
		c.r.p.after(due.Sub(now), func() {
			if c.r.coordinator == c && c.timerAt.Equal(due) {
				c.timerAt = time.Time{}
				c.step(func(s *coordinatorcore.Shard) { s.Tick() })
			}
		})
	}
}

// append adds a batch to the journal. It takes one offset of the model log.
func (c *coordinator) append(recs []logrecord.Record) error {
	r := c.r
	if err := r.core.CheckAppend(c.epoch, true); err != nil {
		c.w.stats["journal refused"]++
		return err
	}
	offset := r.write()
	c.w.batches[r.log.at(offset).id] = recs
	for _, rec := range recs {
		c.oracle.appended(rec, journalLocation{r.log.at(offset), offset})
	}
	c.commitWaits = append(c.commitWaits, r.core.Ticket(offset+1, true))
	r.applyEffects(r.core.Tick(c.w.now()))
	return nil
}

// A request is what a member asks of a coordinator that has loaded.
type request[T any] func(c *coordinator, reply func(T, error))

// serve runs a request in whatever coordinator the process has.
func serve[T any](p *process, req request[T], reply func(T, error)) {
	var none T
	r := p.replicas[p.w.journal.partition]
	switch {
	case r == nil || r.coordinator == nil:
		reply(none, errNotCoordinator)
	case r.coordinator.shard == nil:
		p.w.stats["coordinator loading"]++
		reply(none, errLoading)
	default:
		c := r.coordinator
		answered := false
		if c.epoch < p.w.journal.state.LeaderEpoch {
			p.w.stats["zombie coordinator asked"]++
		}
		c.unanswered++
		reply := confirmedReply(c, reply)
		c.step(func(*coordinatorcore.Shard) {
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
