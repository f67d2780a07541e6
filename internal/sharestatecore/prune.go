package sharestatecore

import "github.com/brokerkit/brokerkit/internal/shard"

// Pruning
//
// Goal: a replay reads little more than the state itself, and no failover loses any of it.
//
//  1. Note the journal's end.
//  2. In the same event, append a snapshot of every key, or its deletion if its topic is gone.
//  3. Once those are committed, let the driver delete the records before the noted offset.
//
// A coordinator that stops before step 3 has deleted nothing. After it, every replica that can lead
// has the snapshots. Since all keys are written again, one that never changes holds nothing back.
//
// That happens at each PruneInterval if the journal has a record that is out of date, and sooner once
// the journal is PruneBytes larger than twice the state. So snapshots cost no more than the updates
// that they replace, and an idle shard writes nothing.

// pruning is what a shard knows of its journal's size.
type pruning struct {
	// timer runs once the shard has started, except while snapshots wait to be committed.
	timer shard.Timer
	// journal counts the records that the last pruning has left, and those since.
	journal journalSize
	// early is set once the timer has been brought forward. Only a success clears it, so that after a
	// failure the next try waits for the interval.
	early bool
	// prunable is the offset for TakePrunable, or zero.
	prunable int64
}

type journalSize struct{ records, bytes int64 }

// count takes the parts of a snapshot for one record.
func (p *pruning) count(c change, keyExisted bool) {
	if c.part <= 1 || !keyExisted {
		p.journal.records++
	}
	p.journal.bytes += int64(snapshotBytes + len(c.key.Group) + encodedSize(c.ranges))
}

func (s *Shard) pruneSoonIfLarge() {
	p := &s.pruning
	if p.timer.Running() && !p.early && p.journal.bytes > s.opts.PruneBytes+2*s.usage.Bytes {
		p.early = true
		s.SetTimer(&p.timer, 0)
	}
}

func (s *Shard) prune() {
	p := &s.pruning
	end, ok := s.opts.JournalEnd()
	if !ok || p.journal.records == s.usage.Keys {
		s.SetTimer(&p.timer, s.opts.PruneInterval)
		s.ForgetDeleted()
		return
	}
	var changes []change
	for _, key := range s.Keys() {
		if s.opts.Deleted(key) {
			changes = append(changes, change{kind: deletion, key: key})
		} else {
			changes = append(changes, s.snapshotsOf(key, s.entries[key])...)
		}
	}
	replaced := p.journal
	s.store(changes, func(err error) {
		s.SetTimer(&p.timer, s.opts.PruneInterval)
		p.early = err != nil
		if err == nil {
			p.journal.records -= replaced.records
			p.journal.bytes -= replaced.bytes
			p.prunable = end
		}
	})
}

// TakePrunable returns an offset before which the driver is to delete the journal's records, once.
func (s *Shard) TakePrunable() (offset int64, ok bool) {
	offset = s.pruning.prunable
	s.pruning.prunable = 0
	return offset, offset > 0
}
