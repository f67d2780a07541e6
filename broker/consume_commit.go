package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// Late commits
//
// A commit that has had no answer may still arrive, after newer ones and under the same generation. So
// a member asks the coordinator only to advance its offsets, and the order does not matter.
//
// It does matter when an offset must go back, because the log was cut. If any commit is in doubt then,
// the member joins again under a new id, and the coordinator refuses what the old one sent.

const (
	// commitInterval is the least time between a member's commits, but for the last of a partition.
	commitInterval = 200 * time.Millisecond
	// maxFinalCommitWait bounds the commit before partitions are given up.
	maxFinalCommitWait = 5 * time.Second
)

// A partitionCommit is an offset to commit.
type partitionCommit struct {
	partition *ownedPartition
	in        topicIDPartition
	groupOffset
}

func (m *groupMember) signalProgress() {
	select {
	case m.progressed <- struct{}{}:
	default:
	}
}

// commitProgress commits what is handled, until ctx ends.
func (m *groupMember) commitProgress(ctx context.Context) {
	warned := false
	for {
		select {
		case <-m.progressed:
		case <-ctx.Done():
			return
		}
		err := m.commit(ctx)
		if err != nil {
			m.signalProgress()
		}
		lasting := err != nil && !isTransient(err) && !isRebalance(err)
		if lasting && !warned {
			m.logger.Warn("a consumer cannot commit its offsets, and will try again", "error", err)
		}
		warned = lasting
		select {
		case <-time.After(commitInterval):
		case <-ctx.Done():
		}
	}
}

// commitFinally commits what is handled before partitions are given up.
func (m *groupMember) commitFinally() {
	ctx, cancel := context.WithTimeout(m.broker.ctx, maxFinalCommitWait)
	defer cancel()
	err := m.router.retry(ctx, func() (again bool, err error) {
		err = m.commit(ctx)
		return isTransient(err) || isRebalance(err), err
	})
	if err != nil {
		m.logger.Warn("a consumer could not commit its last offsets, so some records will be handled again", "error", err)
	}
}

// isRebalance reports whether a commit was refused because the member has yet to hear of a generation.
func isRebalance(err error) bool {
	return errors.Is(err, kerr.IllegalGeneration) || errors.Is(err, kerr.RebalanceInProgress) || errors.Is(err, kerr.StaleMemberEpoch)
}

// commit makes one attempt to commit the offsets that have moved.
func (m *groupMember) commit(ctx context.Context) error {
	if err := m.takeCommitTurn(ctx); err != nil {
		return err
	}
	defer func() { <-m.commitTurn }()
	who, advances, rewinds := m.uncommitted()
	var failure error
	for some := range slices.Chunk(advances, maxPartitionsPerRequest) {
		req := newCommitRequest(who, some)
		req.UnknownTags.Set(fetchtag.Advance, nil)
		failure = cmp.Or(failure, m.sendCommit(ctx, req, some))
	}
	for some := range slices.Chunk(rewinds, maxPartitionsPerRequest) {
		failure = cmp.Or(failure, m.sendCommit(ctx, newCommitRequest(who, some), some))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(rewinds) > 0 && m.commitInDoubt {
		m.rejoin()
	}
	return failure
}

func (m *groupMember) takeCommitTurn(ctx context.Context) error {
	select {
	case m.commitTurn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitCommit waits for the commit that is in flight, if any.
func (m *groupMember) awaitCommit(ctx context.Context) error {
	if err := m.takeCommitTurn(ctx); err != nil {
		return err
	}
	<-m.commitTurn
	return nil
}

// uncommitted returns the offsets to commit, and the membership to commit them under. The rewinds are those
// that may be below the group's. It leaves out deleted topics, and partitions whose offset a transaction may change.
func (m *groupMember) uncommitted() (who coordinator.Membership, advances, rewinds []partitionCommit) {
	cluster := m.broker.node.Metadata()
	m.mu.Lock()
	defer m.mu.Unlock()
	for tp, p := range m.owned {
		_, exists := cluster.TopicByID(p.topicID)
		c := partitionCommit{p, topicIDPartition{tp, p.topicID}, p.handled}
		switch {
		case !exists || p.handled == p.committed || p.inTransaction:
		case c.offset < max(p.committed.offset, p.highestSent):
			rewinds = append(rewinds, c)
		default:
			p.highestSent = c.offset
			advances = append(advances, c)
		}
	}
	return m.who, advances, rewinds
}

func newCommitRequest(who coordinator.Membership, commits []partitionCommit) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = who.Group, who.MemberID, who.Generation
	for _, c := range commits {
		p := kmsg.OffsetCommitRequestTopicPartition{Partition: c.in.Partition, Offset: c.offset, LeaderEpoch: c.leaderEpoch}
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: c.in.Topic, TopicID: c.in.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}})
	}
	return req
}

// sendCommit sends one OffsetCommit. If some of its offsets are refused, all count as uncommitted.
func (m *groupMember) sendCommit(ctx context.Context, req *kmsg.OffsetCommitRequest, commits []partitionCommit) error {
	at, err := m.broker.groups.Find(ctx, m.Group)
	if err != nil {
		return err
	}
	resp, sent, err := m.router.requestBroker(ctx, at, req)

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.commitInDoubt = m.commitInDoubt || sent
		return err
	}
	for _, t := range resp.(*kmsg.OffsetCommitResponse).Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	for _, c := range commits {
		c.partition.committed = c.groupOffset
		c.partition.highestSent = c.offset
	}
	return nil
}
