package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

const (
	shareGroup    = "workers"
	deliveryLimit = 5
	// lockedFor is how long a client holds records before it acknowledges them.
	lockedFor = 200 * time.Millisecond
)

// sharePolicy names the group's members, which are franz-go's. It has a [session] on each broker too.
var sharePolicy = history.SharePolicy{DeliveryLimit: deliveryLimit, Clients: []string{"worker0", "worker1"}}

func (l *load) sharedStreams() []*stream {
	return slices.DeleteFunc(l.live(), func(s *stream) bool { return !s.policy.Shared() })
}

func (l *load) sharedTopics() (names []string) {
	for _, s := range l.sharedStreams() {
		names = append(names, s.name)
	}
	return slices.Compact(names)
}

// configureShareGroup returns once every broker has the group's settings.
func (l *load) configureShareGroup() error {
	settings := map[string]string{
		"share.auto.offset.reset":                   "earliest",
		"share.isolation.level":                     "read_committed",
		"errors.deadletterqueue.topic.name":         deadLetters.name,
		"errors.deadletterqueue.copy.record.enable": "true",
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: shareGroup}
	for name, value := range settings {
		resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: &value})
	}
	return l.await("the settings of "+shareGroup, func(ctx context.Context) error {
		req := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{resource}}
		resp, err := req.RequestWith(ctx, l.adminClient)
		if err == nil {
			err = kerr.ErrorForCode(resp.Resources[0].ErrorCode)
		}
		if err != nil {
			return err
		}
		return each(l.nodes, func(n *node) error { return n.checkSettings(resource.ResourceType, shareGroup, settings) })
	})
}

// decide says how any client acknowledges a record. Of every fifty, one is rejected, one is released
// until it reaches the limit, and three are released once.
func decide(r history.Record) kgo.AckStatus {
	switch n := crc32.ChecksumIEEE([]byte(r.Value)) % 50; {
	case n == 0:
		return kgo.AckReject
	case n == 1, n <= 4 && r.Deliveries == 1:
		return kgo.AckRelease
	}
	return kgo.AckAccept
}

// work holds the locks of some deliveries for a while, unless that would hold up recovery. Last
// attempts come one record at a time, so a client hurries through those too.
func (l *load) work(deliveries []history.Event) {
	isLastAttempt := func(e history.Event) bool { return len(e.Records) == 1 && e.Records[0].Deliveries == deliveryLimit }
	if len(l.owed()) > 0 || slices.ContainsFunc(deliveries, isLastAttempt) {
		return
	}
	sleep(l.ctx, lockedFor)
}

// recordDecided adds an event for those of the records that are acknowledged in one way.
func (l *load) recordDecided(e history.Event, kind history.Kind, status kgo.AckStatus) {
	e.Kind = kind
	e.Records = slices.DeleteFunc(slices.Clone(e.Records), func(r history.Record) bool { return decide(r) != status })
	if len(e.Records) > 0 {
		l.record(e)
	}
}

// recordAcknowledging takes a delivery that is about to be acknowledged.
func (l *load) recordAcknowledging(delivery history.Event) {
	l.recordDecided(delivery, history.Accepting, kgo.AckAccept)
}

// recordConfirmed takes a delivery whose acknowledgement began at some time and has been confirmed.
func (l *load) recordConfirmed(delivery history.Event, began time.Duration) {
	delivery.Began = began
	l.recordDecided(delivery, history.Accepted, kgo.AckAccept)
	l.recordDecided(delivery, history.Released, kgo.AckRelease)
	l.recordDecided(delivery, history.Rejected, kgo.AckReject)
}

// worker is a member of the share group. Its client fetches ahead, so the history cannot say when
// its deliveries were asked for.
type worker struct {
	*load
	name   string
	client *kgo.Client

	resultsMu sync.Mutex
	// results has, for each log, the outcomes of its acknowledgements since the last poll.
	results map[string]kgo.ShareAckResults
}

func (l *load) consumeShared(name string) (err error) {
	w := &worker{load: l, name: name, results: map[string]kgo.ShareAckResults{}}
	w.client, err = l.client(
		kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(l.sharedTopics()...), kgo.ShareAckCallback(w.takeResults),
		kgo.FetchMaxWait(200*time.Millisecond), kgo.HeartbeatInterval(heartbeatInterval))
	if err != nil {
		return err
	}
	defer w.client.Close()
	for l.ctx.Err() == nil {
		w.process(w.client.PollFetches(l.ctx))
	}
	return nil
}

func (w *worker) takeResults(_ *kgo.Client, results kgo.ShareAckResults) {
	w.resultsMu.Lock()
	defer w.resultsMu.Unlock()
	for _, result := range results {
		log := dirName(result.Topic, result.Partition)
		w.results[log] = append(w.results[log], result)
	}
}

func (w *worker) process(fetches kgo.Fetches) {
	var deliveries []history.Event
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		e := history.Event{Kind: history.Delivered, Log: dirName(p.Topic, p.Partition), Client: w.name}
		if p.Err != nil && p.Topic != "" {
			w.note("%s: %s: %v", w.name, e.Log, p.Err)
		}
		for _, r := range p.Records {
			e.Records = append(e.Records, delivered(r))
		}
		if len(e.Records) > 0 {
			w.record(e)
			deliveries = append(deliveries, e)
		}
	})
	w.work(deliveries)
	for _, e := range deliveries {
		w.recordAcknowledging(e)
	}
	w.resultsMu.Lock()
	clear(w.results)
	w.resultsMu.Unlock()
	began := w.history.Now()
	fetches.EachRecord(func(r *kgo.Record) { r.Ack(decide(delivered(r))) })
	if w.client.FlushAcks(w.ctx) != nil {
		return
	}
	w.resultsMu.Lock()
	defer w.resultsMu.Unlock()
	for _, e := range deliveries {
		if results := w.results[e.Log]; len(results) > 0 && results.Ok() {
			w.recordConfirmed(e, began)
		}
	}
}

func delivered(r *kgo.Record) history.Record {
	seen := observed(r.Offset, r.Key, r.Value)
	seen.Deliveries = int16(r.DeliveryCount())
	return seen
}

// auditShareStarts keeps asking for the group's start offsets, below which no client of it reads.
func (l *load) auditShareStarts() {
	for sleep(l.ctx, 250*time.Millisecond) {
		req := kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: shareGroup}}}
		resp, err := req.RequestWith(l.ctx, l.adminClient)
		if err != nil || resp.Groups[0].ErrorCode != 0 {
			continue
		}
		for _, t := range resp.Groups[0].Topics {
			for _, p := range t.Partitions {
				if s := l.streamAt(topicPartition{t.TopicID, p.Partition}); s != nil && p.ErrorCode == 0 {
					l.record(history.Event{Kind: history.ShareStart, Log: s.String(), Offset: p.StartOffset})
					l.notePosition(shareGroup, s.String(), p.StartOffset)
				}
			}
		}
	}
}

// errUnfinished means that some record has been neither accepted nor found in the dead-letter topic.
var errUnfinished = errors.New("the share group has not finished")

// finishShares reads the dead-letter topic until the group has finished with every record. If it
// never does, the history's check reports the records.
func (l *load) finishShares() error {
	client, err := l.committedReader(deadLetters)
	if err != nil {
		return err
	}
	defer client.Close()
	err = l.await("the share group to finish", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		defer cancel()
		for _, r := range client.PollFetches(ctx).Records() {
			if err := l.recordDeadLetter(r); err != nil {
				l.fail(err)
				return err
			}
		}
		l.run.mu.Lock()
		defer l.run.mu.Unlock()
		if len(l.shares.Unfinished()) > 0 {
			return errUnfinished
		}
		return nil
	})
	if errors.Is(err, errUnfinished) {
		return nil
	}
	return err
}

func (l *load) recordDeadLetter(r *kgo.Record) error {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	log := headers["__dlq.errors.topic"] + "-" + headers["__dlq.errors.partition"]
	offset, err := strconv.ParseInt(headers["__dlq.errors.offset"], 10, 64)
	shared := slices.ContainsFunc(l.sharedStreams(), func(s *stream) bool { return s.String() == log })
	if err != nil || !shared || headers["__dlq.errors.group"] != shareGroup {
		return fmt.Errorf("the dead letter at offset %d has the headers %q", r.Offset, headers)
	}
	original := history.Record{Offset: offset}
	if r.Value != nil {
		original = observed(offset, r.Key, r.Value)
	}
	l.record(history.Event{Kind: history.DeadLettered, Log: log, Client: deadLetters.name, Records: []history.Record{original}})
	return nil
}
