package sim

import (
	"fmt"
	"strconv"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/internal/shard"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

// groupCore is the group coordinator's core, as its driver sees it.
type groupCore struct {
	*coordinatorcore.Shard
	c *coordinator
}

func (g groupCore) begin() { g.Begin(g.c.w.now(), coordinatorcore.Usage{}) }

// conversions names the changes of state, by their reasons, in which a group with members changes its kind.
var conversions = map[string]string{
	"a member of the consumer protocol joined the classic group": "group upgraded",
	"the last member of the consumer protocol has gone":          "group downgraded",
}

func (g groupCore) end() {
	for _, n := range g.TakeTransitions() {
		g.c.w.note("group "+n.State.String(), "%s, generation %d, in epoch %d: %s", n.Group, n.Generation, g.c.epoch, n.Reason)
		if conversion := conversions[n.Reason]; conversion != "" {
			g.c.w.stats[conversion]++
		}
	}
	for _, job := range g.TakeJobs() {
		g.c.runJob(job)
	}
}

func (c *coordinator) loadGroups() {
	w := c.w
	c.groups = coordinatorcore.New(w.groupOptions(), w.newUUID)
	c.core = groupCore{c.groups, c}
	c.oracle = w.groupOracle.newCoordinatorOracle(c.epoch)
	for i, batch := range c.r.log.records {
		if err := c.replayGroups(w.batches[batch.id], journalLocation{batch, c.r.log.start + int64(i)}); err != nil {
			w.failf("broker %d cannot load its groups: %w", c.r.p.id, err)
		}
	}
	c.step(c.core.Start)
	held := c.groups.Usage()
	w.note("coordinator loaded", "broker %d, epoch %d, %+v", c.r.p.id, c.epoch, held)
	if held.Members > 0 {
		w.stats["members restored"]++
	}
}

func (c *coordinator) replayGroups(b shard.Batch, in journalLocation) error {
	if b.Marker != nil {
		c.groups.ReplayMarker(b.Marker.Marker)
	}
	for _, rec := range b.Records {
		var err error
		if b.Producer != nil {
			err = c.groups.ReplayTransactional(*b.Producer, rec)
		} else {
			c.oracle.replayed(rec, in)
			err = c.groups.Replay(rec)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *world) groupOptions() coordinatorcore.Options {
	opts := coordinatorcore.Options{InitialDelay: w.initialDelay, MinSessionTimeout: memberSession, CommitTimeout: commitTimeout}
	if w.consumers != nil {
		opts.Consumer = w.consumers.options()
	}
	return opts
}

func (w *world) newUUID() string {
	w.uuids++
	return strconv.Itoa(w.uuids)
}

// appendInTransaction adds a marker or a transaction's offsets to the journal, if its log takes them.
func (c *coordinator) appendInTransaction(b shard.Batch) (offset int64, err error) {
	if b.Marker != nil {
		offset, err = c.r.appendMarker(*b.Marker)
	} else {
		from := logrecord.Producer{ID: b.Producer.ID, Epoch: b.Producer.Epoch, Transactional: true}
		rules := producerstate.Rules{Verification: producerstate.Unguarded, Unsequenced: true}
		offset, err = c.r.appendProduced(write{from: from, in: c.w.transactions.offsetsIn(b)}, rules)
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w", shard.ErrFenced, err)
	}
	return offset, nil
}

// commitInTransaction serves a TxnOffsetCommit.
func (p *process) commitInTransaction(t *transaction, reply func(struct{}, error)) {
	journal := p.w.journal
	c := p.replicas[journal.partition].loadedCoordinator()
	if c == nil {
		reply(struct{}{}, errNotCoordinator)
		return
	}
	guard, needed := c.groups.BeginVerification(shard.Producer(t.producer))
	commit := func(c *coordinator, reply func(struct{}, error)) {
		who := coordinatorcore.Membership{Group: t.id, Generation: coordinatorcore.NoGeneration}
		offsets := []coordinatorcore.Offset{{TopicPartition: inputPartition, Offset: t.Consumed[0].To}}
		c.groups.CommitInTransaction(guard, who, offsets, func(errs []error, err error) {
			if err == nil {
				err = errs[0]
			}
			reply(struct{}{}, err)
		})
	}
	p.verify(needed, t, journal, func(err error) {
		if err != nil {
			reply(struct{}{}, err)
			return
		}
		serve(p, journal, commit, reply)
	})
}
