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
)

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
	who, commits := m.uncommitted()
	var failure error
	for some := range slices.Chunk(commits, maxPartitionsPerRequest) {
		failure = cmp.Or(failure, m.sendCommit(ctx, who, some))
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

// uncommitted returns the offsets to commit, and the membership to commit them under. It leaves out
// deleted topics, and partitions whose offset a transaction may change.
func (m *groupMember) uncommitted() (who coordinator.Membership, commits []partitionCommit) {
	cluster := m.broker.node.Metadata()
	m.mu.Lock()
	defer m.mu.Unlock()
	for tp, p := range m.owned {
		if _, exists := cluster.TopicByID(p.topicID); exists && p.handled != p.committed && !p.inTransaction {
			commits = append(commits, partitionCommit{p, topicIDPartition{tp, p.topicID}, p.handled})
		}
	}
	return m.who, commits
}

// sendCommit sends one OffsetCommit. If some of its offsets are refused, all count as uncommitted.
func (m *groupMember) sendCommit(ctx context.Context, who coordinator.Membership, commits []partitionCommit) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = who.Group, who.MemberID, who.Generation
	for _, c := range commits {
		p := kmsg.OffsetCommitRequestTopicPartition{Partition: c.in.Partition, Offset: c.offset, LeaderEpoch: c.leaderEpoch}
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: c.in.Topic, TopicID: c.in.id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}})
	}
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
	}
	return nil
}
