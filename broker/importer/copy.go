package importer

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/log/record"
)

// maxProducerID is the highest that a cluster's own ids are made to pass. They never reach a higher one.
const maxProducerID = 4e18

// copyBatches copies each partition up to its last stable offset, and moves its start to the source's.
func (r *run) copyBatches(ctx context.Context) error {
	if err := r.refresh(ctx); err != nil {
		return err
	}
	r.remaining.Store(0)
	behind := r.partitions(func(p *partition) bool { return p.target.end < p.source.lastStable })
	for _, p := range behind {
		p.goal = p.source.lastStable
		r.remaining.Add(p.uncopied())
	}
	if err := r.inLanes(ctx, Copying, behind, r.copyRound); err != nil {
		return err
	}
	startsEarlier := func(p *partition) bool { return p.target.start < min(p.source.start, p.target.end) }
	if err := r.inLanes(ctx, Copying, r.partitions(startsEarlier), r.probe); err != nil {
		return err
	}
	if lagging := r.partitions(startsEarlier); len(lagging) > 0 {
		return transientf("%w: a replica of %s has yet to delete what the source has deleted", errTarget, lagging[0])
	}
	return nil
}

func (p *partition) uncopied() int64 { return max(p.goal-max(p.target.end, p.source.start), 0) }

// An appending is the next part of one partition's log.
type appending struct {
	p        *partition
	from, to int64
	batches  []byte
	// lastEpoch is the source's for the batch that ends at to, or -1.
	lastEpoch int32
}

func (r *run) copyRound(ctx context.Context, lane []*partition) (unfinished []*partition, failure error) {
	results, err := r.source.fetch(ctx, lane, readCommitted, func(p *partition) read {
		at := read{topicID: p.topic.sourceID, offset: p.target.end, leader: p.source.leader, leaderEpoch: p.source.leaderEpoch, lastEpoch: p.fetchedEpoch}
		if p.source.start >= at.offset {
			at.offset, at.lastEpoch = p.source.start, -1
		}
		return at
	})
	if err != nil {
		return nil, err
	}
	var appends []appending
	failed := map[*partition]bool{}
	for i, p := range lane {
		switch f := results[i]; {
		case f.err != nil:
			failure = worse(failure, f.err)
			failed[p] = true
		case len(f.batches) > 0 || f.next == f.end && f.next > p.target.end:
			appends = append(appends, p.prepare(f))
		case f.next >= f.lastStable: // a gap before an open transaction, whose first batch will span it
			p.goal = p.target.end
		}
	}
	failure = worse(failure, r.append(ctx, appends))
	for _, p := range lane {
		if !failed[p] && p.known && p.target.end < p.goal {
			unfinished = append(unfinished, p)
		}
	}
	if len(appends) == 0 && len(unfinished) == len(lane) {
		return nil, transientf("%w sends no records of %s, at offset %d", ErrSource, lane[0], lane[0].target.end)
	}
	return unfinished, failure
}

// prepare notes what fetched batches hold. It changes only a leader epoch that is below the one
// before it, or absent, as in batches that an old Kafka has converted.
func (p *partition) prepare(f fetched) appending {
	a := appending{p: p, from: p.target.end, to: f.next, batches: f.batches, lastEpoch: -1}
	epoch := max(p.lastEpoch, 0)
	for b := range eachBatch(f.batches) {
		p.noteBatch(b)
		a.lastEpoch = b.LeaderEpoch()
		if b.LeaderEpoch() < epoch {
			b.SetLeaderEpoch(epoch)
			a.lastEpoch = -1
		}
		epoch = b.LeaderEpoch()
	}
	return a
}

func (p *partition) noteBatch(b record.Batch) {
	p.maxEpoch = max(p.maxEpoch, b.LeaderEpoch())
	p.noteProducer(b.ProducerID())
}

func (p *partition) noteProducer(id int64) {
	if id <= maxProducerID {
		p.maxProducerID = max(p.maxProducerID, id)
	}
}

// probe is a round that appends nothing. It finds where the target's logs end, once all of them is committed.
func (r *run) probe(ctx context.Context, lane []*partition) (unfinished []*partition, err error) {
	return nil, r.append(ctx, probes(lane))
}

func probes(lane []*partition) []appending {
	appends := make([]appending, len(lane))
	for i, p := range lane {
		appends[i] = appending{p: p, from: -1, to: -1, lastEpoch: -1}
	}
	return appends
}

// append sends one request to the leader of a lane, and waits until it is committed. A partition
// that fails is no longer known.
func (r *run) append(ctx context.Context, appends []appending) (failure error) {
	if len(appends) == 0 {
		return nil
	}
	for _, a := range appends {
		a.p.known = false
	}
	answers, err := r.send(ctx, appends)
	if err != nil {
		return err
	}
	for i, a := range appends {
		log, ok := importwire.Get[importwire.Log](&answers[i].UnknownTags)
		switch {
		case answers[i].ErrorCode != 0:
			failure = worse(failure, r.target.refusal(a.p.String(), answers[i].ErrorCode, answers[i].ErrorMessage))
		case !ok:
			return fmt.Errorf("%w: the leader of %s is not a release of brokerkit that can import", errTarget, a.p)
		default:
			r.noteAppended(a, log)
		}
	}
	return failure
}

// send returns an answer for each of the appends.
func (r *run) send(ctx context.Context, appends []appending) (answers []kmsg.ProduceResponseTopicPartition, err error) {
	resp, err := askLeader[*kmsg.ProduceResponse](ctx, r.target, appends[0].p.target.leader, r.produceRequest(appends))
	if err != nil {
		return nil, err
	}
	for _, t := range resp.Topics {
		answers = append(answers, t.Partitions...)
	}
	if len(answers) != len(appends) {
		return nil, fmt.Errorf("%w answered for %d partitions of %d; its client must not have acks=0", errTarget, len(answers), len(appends))
	}
	return answers, nil
}

func (r *run) produceRequest(appends []appending) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest()
	req.Acks, req.TimeoutMillis = -1, r.target.timeoutMillis()
	importwire.Mark(&req.UnknownTags)
	for i, a := range appends {
		t := a.p.topic
		if i == 0 || appends[i-1].p.topic != t {
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: t.name, TopicID: t.targetID})
		}
		part := kmsg.ProduceRequestTopicPartition{Partition: a.p.number, Records: a.batches}
		field := importwire.Append{Run: t.state.Run, From: a.from, To: a.to, Start: a.p.source.start}
		if t.unconfirmed { // nothing may be deleted yet
			field.Start = 0
		}
		importwire.Put(&part.UnknownTags, field)
		last := &req.Topics[len(req.Topics)-1]
		last.Partitions = append(last.Partitions, part)
	}
	return req
}

func (r *run) noteAppended(a appending, log importwire.Log) {
	p := a.p
	before := p.uncopied()
	switch {
	case log.End == a.to:
		p.fetchedEpoch = a.lastEpoch
		r.copied.Add(int64(len(a.batches)))
	case log.End != p.target.end:
		p.fetchedEpoch = -1
	}
	p.known = true
	p.target.start, p.target.lastStable, p.target.end = log.Start, log.LastStable, log.End
	p.lastEpoch = int32(log.LastEpoch)
	p.compared = min(p.compared, log.End) // which falls only if the target has lost records
	r.remaining.Add(p.uncopied() - before)
}
