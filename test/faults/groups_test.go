package faults

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

// member is one consumer in a group. It commits after each poll.
type member struct {
	*load
	group, name string
	// commitsWritten counts requests, since the client repeats one that goes unanswered.
	commitsWritten atomic.Int64
}

func (m *member) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.OffsetCommit.Int16() {
		m.commitsWritten.Add(1)
	}
	if key == kmsg.JoinGroup.Int16() && m.group == serverSide {
		m.fail(fmt.Errorf("%s fell back to the classic protocol", m.name))
	}
}

func (l *load) consume(group string, i int, opts ...kgo.Opt) error {
	m := &member{load: l, group: group, name: fmt.Sprint(group, i)}
	client, err := l.client(append(opts,
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(kept.name, aged.name, keyed.name),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(m), kgo.FetchMaxWait(200*time.Millisecond),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.SessionTimeout(2*sessionTimeout), kgo.RebalanceTimeout(2*sessionTimeout), kgo.HeartbeatInterval(sessionTimeout/4))...)
	if err != nil {
		return err
	}
	defer client.CloseAllowingRebalance()
	for sleep(l.ctx, 100*time.Millisecond) {
		poll, cancel := context.WithTimeout(l.ctx, 200*time.Millisecond)
		client.PollFetches(poll).EachPartition(m.read)
		cancel()
		if due := client.UncommittedOffsets(); len(due) > 0 {
			m.commit(client, due)
		}
		client.AllowRebalance()
	}
	return nil
}

func (m *member) read(p kgo.FetchTopicPartition) {
	if p.Err != nil && p.Topic != "" { // without a topic, it is the poll's end or a failure to join
		m.note("%s: %s: %v", m.name, dirName(p.Topic, p.Partition), p.Err)
	}
	if len(p.Records) == 0 {
		return
	}
	e := history.Event{Kind: history.Read, Log: dirName(p.Topic, p.Partition), Client: m.name, Group: m.group, Offset: p.Records[0].Offset}
	for _, r := range p.Records {
		e.Records = append(e.Records, observed(r.Offset, r.Key, r.Value))
	}
	m.record(e)
}

func (m *member) commit(client *kgo.Client, due map[string]map[int32]kgo.EpochOffset) {
	ctx, cancel := context.WithTimeout(m.ctx, 2*requestTimeout)
	defer cancel()
	e, written := history.Event{Client: m.name, Group: m.group, Began: m.history.Now()}, m.commitsWritten.Load()
	acked := map[string]bool{}
	client.CommitOffsetsSync(ctx, due, func(_ *kgo.Client, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, err error) {
		if err != nil {
			return
		}
		e.Generation = req.Generation
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				acked[dirName(m.topicName(t.Topic, t.TopicID), p.Partition)] = p.ErrorCode == 0
			}
		}
	})
	repeated := m.commitsWritten.Load() > written+1
	for topic, partitions := range due {
		for p, at := range partitions {
			if e.Log, e.Offset = dirName(topic, p), at.Offset; repeated || !acked[e.Log] {
				e.Kind = history.Doubted
				m.record(e)
			}
			if e.Kind = history.Committed; acked[e.Log] {
				m.record(e)
				m.mu.Lock()
				m.committed[[2]string{m.group, e.Log}] = at.Offset
				m.mu.Unlock()
			}
		}
	}
}

// topicName completes an answer that names a topic in either way.
func (l *load) topicName(name string, id [16]byte) string {
	for _, s := range l.live() {
		if s.id == id {
			return s.name
		}
	}
	return name
}
