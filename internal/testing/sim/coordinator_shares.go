package sim

import (
	"errors"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// shareCore is the share coordinator's core, as its driver sees it.
type shareCore struct {
	*sharestatecore.Shard
	c *coordinator
}

func (s shareCore) begin() { s.Begin(s.c.w.now(), sharestatecore.Usage{}) }

// end deletes what snapshots have replaced, some time later, as the real driver does.
func (s shareCore) end() {
	offset, ok := s.TakePrunable()
	if !ok {
		return
	}
	r, w := s.c.r, s.c.w
	r.p.after(w.upTo(requestTimeout), func() {
		if !s.c.leads() || r.core.Status() != brokerkit.ReplicaIntact || offset <= r.log.start || offset > r.core.HighWatermark() {
			return
		}
		w.note("share state pruned", "broker %d, before %d", r.p.id, offset)
		r.deleteBefore(offset)
	})
}

func (c *coordinator) loadShares() {
	w := c.w
	c.shares = sharestatecore.New(sharestatecore.Options{
		JournalEnd:    func() (int64, bool) { return c.r.log.EndOffset(), c.leads() },
		Deleted:       func(sharestatecore.Key) bool { return false },
		CommitTimeout: commitTimeout,
		PruneInterval: w.shares.pruneInterval,
	})
	c.core = shareCore{c.shares, c}
	for _, batch := range c.r.log.records {
		for _, rec := range w.batches[batch.id].Records {
			if err := c.shares.Replay(rec); err != nil {
				w.failf("broker %d cannot load its share state: %w", c.r.p.id, err)
			}
		}
	}
	if c.r.log.start > 0 {
		w.note("pruned share state loaded", "broker %d, epoch %d, %v", c.r.p.id, c.epoch, c.r.log)
	}
	c.step(c.core.Start)
}

// shareStateResult is the share coordinator's answer to any request.
type shareStateResult struct {
	written
	// state is set by a read, and its epochs by a summary.
	state sharestatecore.State
}

func initializeShareState(req sharestatecore.InitializeRequest) request[shareStateResult] {
	return func(c *coordinator, reply func(shareStateResult, error)) {
		c.shares.Initialize(req, func(wrote bool, err error) { reply(shareStateResult{written: written{wrote: wrote}}, err) })
	}
}

func readShareState(req sharestatecore.ReadRequest) request[shareStateResult] {
	return func(c *coordinator, reply func(shareStateResult, error)) {
		c.shares.Read(req, func(read sharestatecore.ReadResult, err error) {
			reply(shareStateResult{written{wrote: read.Wrote}, read.State}, err)
		})
	}
}

func summarizeShareState(key sharestatecore.Key) request[shareStateResult] {
	return func(c *coordinator, reply func(shareStateResult, error)) {
		c.shares.Summarize(key, func(s sharestatecore.Summary, err error) {
			reply(shareStateResult{state: sharestatecore.State{StateEpoch: s.StateEpoch, LeaderEpoch: s.LeaderEpoch}}, err)
		})
	}
}

func writeShareState(req sharestatecore.WriteRequest) request[shareStateResult] {
	return func(c *coordinator, reply func(shareStateResult, error)) {
		c.shares.Write(req, func(_ struct{}, err error) { reply(shareStateResult{written: written{wrote: true}}, err) })
	}
}

// askShareCoordinator is one try of a leader's call to the share coordinator. It calls done once.
func (p *process) askShareCoordinator(key sharestatecore.Key, req request[shareStateResult], done func(sharestatecore.State, error)) {
	w := p.w
	oracle := w.shares.oracles[key.Partition]
	initialized := oracle.confirmedEpoch > 0
	callLeaderFor(p, w.journal, func(q *process, reply func(shareStateResult, error)) { serve(q, w.journal, req, reply) },
		func(result shareStateResult, err error) {
			if errors.Is(err, sharestatecore.ErrUninitialized) && initialized {
				oracle.failf("its state is lost")
			}
			done(result.state, err)
		})
}
