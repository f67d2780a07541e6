package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// Offsets that an offline repair gave up count as damaged. They may be many batches, each of
// which is sound on a different replica or on none. So the replica gathers what each of the
// others has there, and accepts a gap for the rest only once all of them have answered.

// batchSet holds the batches found so far, by first offset.
type batchSet struct {
	batches map[int64]record.Batch
	size    int
}

// add keeps the batches that are new. It reports whether it met an empty batch, which may stand for
// records that were given up.
func (g *batchSet) add(batches []byte) (filler bool) {
	for b, err := range record.Split(batches) {
		if err != nil || b.Size() == record.HeaderSize {
			filler = true
		} else if g.batches[b.BaseOffset()] == nil {
			g.batches[b.BaseOffset()] = b
			g.size += len(b)
		}
	}
	return filler
}

func (g *batchSet) joined() (all []byte) {
	for _, offset := range slices.Sorted(maps.Keys(g.batches)) {
		all = append(all, g.batches[offset]...)
	}
	return all
}

// hasGap reports whether a copy lacks records at some of the offsets.
func hasGap(batches []byte, req replicacore.CopyRequest) bool {
	next := req.From
	for b, err := range record.Split(batches) {
		if err != nil {
			return false
		}
		if b.BaseOffset() > next || b.Size() == record.HeaderSize {
			return true
		}
		next = b.LastOffset() + 1
	}
	return next < req.To
}

// gather adds what one replica has at the offsets. The outcome is CopyHeld if that is all of
// them, and CopyDamaged or CopyMissing if it is certain to have no more.
func (c *repairRound) gather(g *batchSet, p *Partition, source brokerkit.BrokerID, req replicacore.CopyRequest) (replicacore.CopyOutcome, error) {
	outcome := replicacore.CopyHeld
	for req.From < req.To {
		if g.size > maxCopyBytes {
			return replicacore.CopyUnusable, fmt.Errorf("the copy on broker %d is over %d bytes", source, maxCopyBytes)
		}
		part, err := c.ask(p, source, req)
		if errors.Is(err, errCopyUnsupported) {
			part = p.refetch(source, req)
		}
		switch missing := part.outcome == replicacore.CopyMissing; {
		case missing && req.From < part.next && part.next < req.To:
			req.To = part.next
			outcome = replicacore.CopyMissing
		case missing || part.outcome == replicacore.CopyUnusable:
			return part.outcome, err
		case part.outcome == replicacore.CopyUnanswered || part.next <= req.From: // a lost log may yet be repaired
			return replicacore.CopyUnanswered, err
		default:
			filler := g.add(part.batches)
			if filler || part.outcome == replicacore.CopyDamaged {
				outcome = replicacore.CopyDamaged
			}
			req.From = part.next
		}
	}
	return outcome, nil
}

// tryRepairGivenUp is tryRepair for offsets that a repair gave up.
func (p *Partition) tryRepairGivenUp(round *repairRound, r *repair, l *log.Log, sources []brokerkit.BrokerID, req replicacore.CopyRequest) {
	g := &batchSet{batches: map[int64]record.Batch{}}
	outcomes := map[brokerkit.BrokerID]replicacore.CopyOutcome{}
	var failures error
	whole := brokerkit.NoBroker
	answered := true
	for _, source := range sources {
		outcome, err := round.gather(g, p, source, req)
		// The repair may have had to guess the epoch, and that of the next record serves as well.
		if later := l.EpochAt(req.To); outcome == replicacore.CopyMissing && later > req.Epoch {
			outcome, err = round.gather(g, p, source, replicacore.CopyRequest{From: req.From, To: req.To, Epoch: later})
		}
		outcomes[source] = outcome
		failures = errors.Join(failures, err)
		if outcome == replicacore.CopyHeld {
			whole = source
			answered = true
			break
		}
		answered = answered && (outcome == replicacore.CopyMissing || outcome == replicacore.CopyDamaged)
	}
	if answered {
		err := l.Replace(p.m.ctx, r.damage.Offsets, g.joined())
		if err == nil {
			p.noteGivenUpResolved(r, whole, len(g.batches))
			return
		}
		failures = errors.Join(failures, err)
		for source := range outcomes {
			outcomes[source] = outcomeOfReplace(err)
		}
		if outcomeOfReplace(err) == replicacore.CopyUnanswered {
			p.replaceFailed(l, err)
		}
	}
	if p.m.ctx.Err() == nil {
		p.noteUnrepaired(r, req, outcomes, failures)
	}
}

// noteGivenUpResolved ends the repair of offsets that were given up. source is the replica that had
// all of them, or NoBroker if a gap remains.
func (p *Partition) noteGivenUpResolved(r *repair, source brokerkit.BrokerID, batches int) {
	if source != brokerkit.NoBroker {
		p.noteRepaired(r, source)
		return
	}
	p.m.events.Log(slog.LevelWarn, "left a gap for records that a repair gave up and no replica has", "", append(p.damageAttrs(r.damage), "recovered_batches", batches)...)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.noteDamageLocked()
}
