package conformance

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The types of acknowledgement.
const (
	ackGap int8 = iota
	ackAccept
	ackRelease
	ackReject
	ackRenew
)

// A queue is a share group that has state for partition 0 of a topic. Nobody need join it to fetch.
type queue struct {
	s     *session
	group string
	topic topic
}

// queue returns a group that starts at the earliest record, with further settings of the form "name=value".
func (s *session) queue(short string, t topic, settings ...string) *queue {
	s.t.Helper()
	q := &queue{s: s, group: s.name(short), topic: t}
	changes := []change{set("share.auto.offset.reset", "earliest")}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		changes = append(slices.DeleteFunc(changes, func(c change) bool { return c.Name == name }), set(name, *value))
	}
	s.requireOK(call(s.stage(), alterIncrementally(resource{kmsg.ConfigResourceTypeGroupConfig, q.group}, changes...)).Resources[0].ErrorCode)
	s.settle()
	k := stateKey{group: q.group, topic: t}
	s.await(q.group+" has state", func() bool {
		return call(s.stage(), k.find()).Coordinators[0].ErrorCode == 0 && call(s.stage(), k.initialize(1, -1)).Topics[0].Partitions[0].ErrorCode == 0
	})
	return q
}

// A fetcher is a member's share session, on a connection of its own.
type fetcher struct {
	*queue
	s     *session
	id    string
	epoch int32
}

func (q *queue) fetcher(id string) *fetcher { return &fetcher{queue: q, s: q.s.fork(), id: id} }

type shareAck = kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch

func acking(first, last int64, types ...int8) shareAck {
	return shareAck{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}
}

func renews(acks []shareAck) bool {
	return slices.ContainsFunc(acks, func(a shareAck) bool { return slices.Contains(a.AcknowledgeTypes, ackRenew) })
}

// fetch returns the session's next request for partition 0. With no maxRecords it only acknowledges.
func (w *fetcher) fetch(maxRecords int32, acks ...shareAck) *kmsg.ShareFetchRequest {
	req := &kmsg.ShareFetchRequest{
		GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.epoch, IsRenewAck: renews(acks),
		Topics: []kmsg.ShareFetchRequestTopic{{TopicID: w.topic.id, Partitions: []kmsg.ShareFetchRequestTopicPartition{{AcknowledgementBatches: acks}}}},
	}
	if maxRecords > 0 {
		req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.MaxRecords, req.BatchSize = patienceMillis, 1, mebibyte, maxRecords, 500
	}
	w.epoch++
	return req
}

func (w *fetcher) acknowledge(acks ...shareAck) *kmsg.ShareAcknowledgeRequest {
	var partition kmsg.ShareAcknowledgeRequestTopicPartition
	for _, a := range acks {
		partition.AcknowledgementBatches = append(partition.AcknowledgementBatches, kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch(a))
	}
	w.epoch++
	return &kmsg.ShareAcknowledgeRequest{
		GroupID: &w.group, MemberID: &w.id, ShareSessionEpoch: w.epoch - 1, IsRenewAck: renews(acks),
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.topic.id, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{partition}}},
	}
}

// ask records the answer to a ShareFetch in a form that leaves out what no client can depend on: where
// acquired ranges are divided, batches that have none of their offsets, and partitions with no news.
func (w *fetcher) ask(label string, req *kmsg.ShareFetchRequest) {
	w.s.t.Helper()
	resp := call(w.s, req)
	for i := range resp.Topics {
		t := &resp.Topics[i]
		t.Partitions = slices.DeleteFunc(t.Partitions, func(p kmsg.ShareFetchResponseTopicPartition) bool {
			acknowledged := len(req.Topics) > 0 && len(req.Topics[0].Partitions[0].AcknowledgementBatches) > 0
			return !acknowledged && p.ErrorCode == 0 && len(p.AcquiredRecords) == 0
		})
		for j := range t.Partitions {
			p := &t.Partitions[j]
			p.AcquiredRecords = mergeAcquired(p.AcquiredRecords)
			w.s.note(label+": records", w.s.batches(acquiredBatches(*p)))
			p.Records, p.AcknowledgeErrorMessage = nil, nil
		}
	}
	resp.Topics = slices.DeleteFunc(resp.Topics, func(t kmsg.ShareFetchResponseTopic) bool { return len(t.Partitions) == 0 })
	resp.Topics = append([]kmsg.ShareFetchResponseTopic{}, resp.Topics...)
	w.s.record(label, resp)
}

type acquiredRange = kmsg.ShareFetchResponseTopicPartitionAcquiredRecord

func mergeAcquired(ranges []acquiredRange) (merged []acquiredRange) {
	slices.SortFunc(ranges, func(a, b acquiredRange) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	for _, r := range ranges {
		if last := len(merged) - 1; last >= 0 && merged[last].LastOffset+1 == r.FirstOffset && merged[last].DeliveryCount == r.DeliveryCount {
			merged[last].LastOffset = r.LastOffset
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func acquiredBatches(p kmsg.ShareFetchResponseTopicPartition) []byte {
	kept := []byte{}
	whole, _ := splitBatches(p.Records)
	for _, encoded := range whole {
		var b kmsg.RecordBatch
		if b.ReadFrom(encoded) != nil || slices.ContainsFunc(p.AcquiredRecords, func(r acquiredRange) bool {
			return r.FirstOffset <= b.FirstOffset+int64(b.LastOffsetDelta) && b.FirstOffset <= r.LastOffset
		}) {
			kept = append(kept, encoded...)
		}
	}
	return kept
}

// acquire returns the ranges that a fetch is given, and records nothing.
func (w *fetcher) acquire(maxRecords int32) []acquiredRange {
	w.s.t.Helper()
	resp := call(w.s, w.fetch(maxRecords))
	w.s.requireOK(resp.ErrorCode)
	w.s.requireOK(resp.Topics[0].Partitions[0].ErrorCode)
	return mergeAcquired(resp.Topics[0].Partitions[0].AcquiredRecords)
}

// send acknowledges through whichever of the two APIs is given, and records the answer.
func (w *fetcher) send(api kmsg.Key, label string, acks ...shareAck) {
	w.s.t.Helper()
	if api == kmsg.ShareFetch {
		w.ask(label, w.fetch(0, acks...))
	} else {
		ask(w.s, label, w.acknowledge(acks...))
	}
}

func briefly(req *kmsg.ShareFetchRequest) *kmsg.ShareFetchRequest {
	req.MaxWaitMillis = 50
	return req
}
