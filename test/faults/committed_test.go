package faults

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

// committedReader returns a consumer of a topic's committed records and markers, from its start.
func (l *load) committedReader(topics ...topic) (*kgo.Client, error) {
	start := map[string]map[int32]kgo.Offset{}
	for _, t := range topics {
		start[t.name] = map[int32]kgo.Offset{0: kgo.NewOffset().At(0)}
	}
	return l.client(kgo.ConsumePartitions(start), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(200*time.Millisecond))
}

// extend adds what a reader was given to an event.
func extend(e *history.Event, records []*kgo.Record) {
	for _, r := range records {
		if !r.Attrs.IsControl() {
			e.Records = append(e.Records, observed(r.Offset, r.Key, r.Value))
		}
		e.End = r.Offset + 1
	}
}

// followCommitted reads a protocol's topics as they grow.
func (l *load) followCommitted(p protocol) error {
	client, err := l.committedReader(p.topics()...)
	if err != nil {
		return err
	}
	defer client.Close()
	next := map[string]int64{}
	for sleep(l.ctx, 50*time.Millisecond) {
		client.PollFetches(l.ctx).EachPartition(func(fetched kgo.FetchTopicPartition) {
			log := dirName(fetched.Topic, fetched.Partition)
			if fetched.Err != nil && fetched.Topic != "" {
				l.note("%s: %s: %v", p.reader(), log, fetched.Err)
			}
			if len(fetched.Records) == 0 {
				return
			}
			e := history.Event{Kind: history.ReadCommitted, Log: log, Client: p.reader(), Offset: next[log]}
			extend(&e, fetched.Records)
			l.record(e)
			next[log] = e.End
			l.notePosition(p.reader(), log, e.End)
			l.streamsOf(topic{name: fetched.Topic})[0].tip.Store(e.End)
		})
	}
	return nil
}

// transformerOffsets returns an event for each offset of the groups that transform.
func (l *load) transformerOffsets(ctx context.Context, kind history.Kind) (events []history.Event, err error) {
	req := kmsg.OffsetFetchRequest{RequireStable: kind == history.FinalReached}
	for _, p := range protocols {
		req.Groups = append(req.Groups, kmsg.OffsetFetchRequestGroup{Group: p.group(), MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{
			{Topic: kept.name, TopicID: l.streamsOf(kept)[0].id, Partitions: []int32{0, 1, 2}},
		}})
	}
	resp, err := req.RequestWith(ctx, l.adminClient)
	if err != nil {
		return nil, err
	}
	for _, g := range resp.Groups {
		err = errors.Join(err, kerr.ErrorForCode(g.ErrorCode))
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				unstable := p.ErrorCode == kerr.UnstableOffsetCommit.Code
				if !unstable {
					err = errors.Join(err, kerr.ErrorForCode(p.ErrorCode))
				}
				events = append(events, history.Event{Kind: kind, Group: g.Group, Log: dirName(kept.name, p.Partition), Offset: p.Offset, Unstable: unstable})
			}
		}
	}
	return events, err
}

// auditTransformers keeps asking for their offsets, which must never be those of an open transaction.
func (l *load) auditTransformers() {
	for sleep(l.ctx, 200*time.Millisecond) {
		events, err := l.transformerOffsets(l.ctx, history.Reached)
		if err != nil {
			continue
		}
		for _, e := range events {
			l.record(e)
		}
	}
}

// errStillOpen means that a transaction holds back a last stable offset, or a group's offset.
var errStillOpen = errors.New("a transaction is still open")

// finishTransactions waits for the last transactions to time out, and records what they have all
// come to. If one stays open, it records that for the history's check to report.
func (l *load) finishTransactions() error {
	var finals []history.Event
	err := l.await("the last transactions to end", func(ctx context.Context) (err error) {
		finals, err = l.finalPositions(ctx)
		return err
	})
	if err != nil && !errors.Is(err, errStillOpen) {
		return err
	}
	for _, e := range finals {
		if e.Kind == history.FinalCommitted {
			if err := l.readToEnd(&e); err != nil {
				return err
			}
		}
		l.record(e)
	}
	return nil
}

// finalPositions returns the last events of the history of transactions, without their records.
func (l *load) finalPositions(ctx context.Context) ([]history.Event, error) {
	finals, err := l.transformerOffsets(ctx, history.FinalReached)
	if err != nil {
		return nil, err
	}
	md, err := l.nodes[0].metadata()
	if err != nil {
		return nil, err
	}
	for _, s := range l.live() {
		if s.policy.Protocol == "" {
			continue
		}
		leader := placeOf(md, s).Leader
		if leader < 1 {
			return nil, fmt.Errorf("%v has no leader", s)
		}
		conn := line{node: l.nodes[leader-1]}
		lastStable, stableErr := listOffset(&conn, s, latest, readCommitted)
		watermark, err := listOffset(&conn, s, latest, readUncommitted)
		conn.close()
		if err := errors.Join(stableErr, err); err != nil {
			return nil, err
		}
		finals = append(finals, history.Event{Kind: history.FinalCommitted, Log: s.String(), Client: s.name, Offset: watermark, End: lastStable})
	}
	for _, e := range finals {
		if e.Unstable || e.Kind == history.FinalCommitted && e.End < e.Offset {
			return finals, errStillOpen
		}
	}
	return finals, nil
}

// readToEnd fills a final event with the committed records below its last stable offset.
func (l *load) readToEnd(final *history.Event) error {
	client, err := l.committedReader(topic{name: final.Client})
	if err != nil {
		return err
	}
	defer client.Close()
	var read history.Event
	err = l.await("a last read of "+final.Log, func(ctx context.Context) error {
		for read.End < final.End {
			fetches := client.PollFetches(ctx)
			extend(&read, fetches.Records())
			if err := fetches.Err(); err != nil {
				return fmt.Errorf("at offset %d of %d: %w", read.End, final.End, err)
			}
		}
		return nil
	})
	final.Records = read.Records
	return err
}
