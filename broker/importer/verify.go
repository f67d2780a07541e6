package importer

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// Verification reads both clusters as a consumer would, and compares their batches byte for byte. It
// begins at the later of their starts. In a compacted topic the source may have removed records since
// they were copied: verify_compacted.go has the rules for that.

// comparison is how far one partition's verification has got.
type comparison struct {
	// compared is the offset of the next batch to compare.
	compared int64
	// fromStart is set if this pass compares the whole log.
	fromStart bool
	unmatched unmatchedRecords
}

// verifiedTo returns the offset below which nothing is in doubt.
func (c *comparison) verifiedTo() int64 { return min(c.compared, c.unmatched.firstOffset()) }

// stepBack has the last batch compared again. If an election in the source has replaced any, that one
// differs too.
func (p *partition) stepBack() {
	p.compared = max(p.compared-1, 0)
	p.comparedEpoch = p.source.leaderEpoch
}

// verify compares what has been copied and not yet compared.
func (r *run) verify(ctx context.Context) error {
	due := func(p *partition) bool { return p.compared < p.target.end }
	if len(r.partitions(due)) == 0 {
		return nil
	}
	if err := r.refresh(ctx); err != nil {
		return err
	}
	r.remaining.Store(0)
	for _, p := range r.partitions(due) {
		start := min(max(p.source.start, p.target.start), p.target.end)
		p.fromStart = p.fromStart || p.compared <= start
		p.compared = max(p.compared, start)
		p.unmatched.forgetBefore(start)
		r.remaining.Add(p.target.end - p.compared)
	}
	return r.inLanes(ctx, Verifying, r.partitions(due), r.verifyRound)
}

// noteCaughtUp ends a pass that began at the given time.
func (r *run) noteCaughtUp(began time.Time) {
	for _, t := range r.topics {
		if !slices.ContainsFunc(t.partitions, func(p *partition) bool { return p.verifiedTo() < p.target.end }) {
			t.caughtUp = began
		}
		for _, p := range t.partitions {
			p.fromStart = false
		}
	}
}

func (r *run) verifyRound(ctx context.Context, lane []*partition) (unfinished []*partition, failure error) {
	originals, err := r.source.fetch(ctx, lane, readUncommitted, func(p *partition) read {
		return read{topicID: p.topic.sourceID, offset: p.compared, leader: p.source.leader, leaderEpoch: p.source.leaderEpoch, lastEpoch: -1}
	})
	if err != nil {
		return nil, err
	}
	copies, err := r.target.fetch(ctx, lane, readUncommitted, func(p *partition) read {
		return read{topicID: p.topic.targetID, offset: p.compared, leader: p.target.leader, leaderEpoch: p.target.leaderEpoch, lastEpoch: -1}
	})
	if err != nil {
		return nil, err
	}
	moved := false
	for i, p := range lane {
		before := p.compared
		err := worse(originals[i].err, copies[i].err)
		if err == nil {
			err = r.compare(p, originals[i], copies[i])
		}
		failure = worse(failure, err)
		moved = moved || err != nil || p.compared != before
		r.remaining.Add(before - p.compared)
		if err == nil && p.compared < p.target.end {
			unfinished = append(unfinished, p)
		}
	}
	if !moved {
		return nil, transientf("one of the clusters sends no records of %s, at offset %d", lane[0], lane[0].compared)
	}
	return unfinished, failure
}

// compare goes through the offsets that both answers cover.
func (r *run) compare(p *partition, source, target fetched) error {
	to := min(source.next, target.next, p.target.end)
	originals, copies := batchesBelow(source.batches, to), batchesBelow(target.batches, to)
	if p.mayHaveMissedDeletions(copies, to) {
		p.comparison = comparison{compared: max(p.source.start, p.target.start), fromStart: true}
		return nil
	}
	for len(originals)+len(copies) > 0 {
		var original, copied record.Batch
		order := compareEnds(originals, copies)
		if order <= 0 {
			original, originals = originals[0], originals[1:]
		}
		if order >= 0 {
			copied, copies = copies[0], copies[1:]
			p.noteBatch(copied)
		}
		if err := p.compareBatches(original, copied, source.end); err != nil {
			return err
		}
		r.verified.Add(int64(len(copied)))
	}
	p.compared = max(p.compared, to)
	if p.compared < p.target.end {
		return nil
	}
	if offset, found := p.unmatched.overdue(p.compared); found {
		return p.mismatch(fmt.Sprintf("only one has the record at offset %d, and no later record replaces it; "+
			"the source may have compacted its tombstone away before that was copied", offset))
	}
	return nil
}

func batchesBelow(batches []byte, offset int64) (below []record.Batch) {
	for b := range eachBatch(batches) {
		if b.LastOffset() < offset {
			below = append(below, b)
		}
	}
	return below
}

// compareEnds says which list's first batch ends first. An empty list's comes last.
func compareEnds(a, b []record.Batch) int64 {
	switch {
	case len(a) == 0:
		return 1
	case len(b) == 0:
		return -1
	}
	return a[0].LastOffset() - b[0].LastOffset()
}

// compareBatches takes the batches that end at one offset, of which one may be nil.
func (p *partition) compareBatches(original, copied record.Batch, sourceEnd int64) error {
	either := original
	if original == nil {
		either = copied
	}
	same := original != nil && copied != nil && sameBatch(original, copied)
	var how string
	switch {
	case p.topic.settings.compacted:
		how = p.unmatched.compare(original, copied, same, sourceEnd)
	case same, original == nil && copied.Count() == 0: // an empty batch stands for a gap at the end
	case original == nil:
		how = "is only in the copy"
	case copied == nil:
		how = "is only in the source"
	default:
		how = "differs"
	}
	if how != "" {
		return p.mismatch(fmt.Sprintf("the batch at offset %d %s", either.BaseOffset(), how))
	}
	return nil
}

// sameBatch allows for a leader epoch that [partition.prepare] has raised.
func sameBatch(original, copied record.Batch) bool {
	const afterLeaderEpoch = 16
	return original.BaseOffset() == copied.BaseOffset() && original.LeaderEpoch() <= copied.LeaderEpoch() &&
		bytes.Equal(original[afterLeaderEpoch:], copied[afterLeaderEpoch:])
}
