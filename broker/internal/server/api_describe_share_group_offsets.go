package server

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/wiring"
)

// DescribeShareGroupOffsets, versions 0 and 1.
//
// It returns where share groups start in the given partitions, or in all in which they have state.
//
//   - KIP-932: the request.
//   - KIP-1226: lag, from version 1.
var describeShareGroupOffsetsAPI = api{
	key:                kmsg.DescribeShareGroupOffsets.Int16(),
	minVersion:         0,
	maxVersion:         1,
	layout:             schema.ParseLayout("[ s [ s ( 4 ) ] ]"),
	items:              schema.Structs("Groups"),
	itemNeeds:          onGroup(brokerkit.OpDescribe),
	cancelOnDisconnect: true,
	serve:              handle((*Server).describeShareGroupOffsets),
}

const (
	// shareOffsetsTimeout is how long one group waits for share coordinators and leaders.
	shareOffsetsTimeout = 5 * time.Second
	// shareOffsetCost is for a partition's state, its end, and the calls that fetch them.
	shareOffsetCost = 512
)

type (
	shareOffsetsQuery  = kmsg.DescribeShareGroupOffsetsRequestGroupTopic
	shareOffsetsAnswer = kmsg.DescribeShareGroupOffsetsResponseGroupTopic
)

func (s *Server) describeShareGroupOffsets(ctx context.Context, from caller, req *kmsg.DescribeShareGroupOffsetsRequest, resp *kmsg.DescribeShareGroupOffsetsResponse) {
	for _, asked := range req.Groups {
		topics, err := s.shareOffsetsOf(ctx, from, asked.GroupID, asked.Topics)
		if from.memory.Err() != nil {
			return
		}
		g := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: asked.GroupID, Topics: topics}
		if err != nil {
			g.ErrorCode, g.ErrorMessage = s.groupErrorCode(err), errorMessage(err)
		}
		resp.Groups = append(resp.Groups, g)
	}
}

// shareOffsetsOf answers for one group. Nil asks for every topic that the client may describe.
func (s *Server) shareOffsetsOf(ctx context.Context, from caller, group string, topics []shareOffsetsQuery) (answers []shareOffsetsAnswer, err error) {
	err = s.Shares.CheckFormat()
	if err == nil && topics == nil {
		topics, err = s.visibleShareTopics(ctx, from, group)
	}
	if err != nil {
		return nil, err
	}

	partitions := []brokerkit.TopicPartition{}
	denials := make([]error, len(topics))
	for i, t := range topics {
		if !from.memory.Spend(topicCost + int64(len(t.Partitions))*shareOffsetCost) {
			return nil, from.memory.Err()
		}
		denials[i] = s.require(ctx, from, brokerkit.OpDescribe, topicResource(t.Topic))
		if denials[i] != nil {
			continue
		}
		for _, number := range t.Partitions {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: t.Topic, Partition: number})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, shareOffsetsTimeout)
	defer cancel()
	offsets, err := s.Groups.ShareOffsets(ctx, group, partitions)
	if err != nil {
		return nil, err
	}

	for i, t := range topics {
		answer := shareOffsetsAnswer{Topic: t.Topic}
		for _, number := range t.Partitions {
			o := wiring.ShareOffset{StartOffset: share.NoOffset, Lag: -1, Err: denials[i]}
			if denials[i] == nil {
				o, offsets = offsets[0], offsets[1:]
			}
			answer.TopicID = o.TopicID
			answer.Partitions = append(answer.Partitions, s.describedShareOffset(number, o))
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

// visibleShareTopics lists the partitions in which a group has state, less the topics that the client
// may not describe.
func (s *Server) visibleShareTopics(ctx context.Context, from caller, group string) (topics []shareOffsetsQuery, err error) {
	partitions, err := membudget.SpendOnResult(from.memory, func() ([]brokerkit.TopicPartition, error) {
		return s.Groups.ShareTopicPartitions(ctx, group)
	}, func(found []brokerkit.TopicPartition) int64 { return int64(len(found)) * partitionCost })
	var visible bool
	for i, p := range partitions {
		if i == 0 || p.Topic != partitions[i-1].Topic {
			visible = s.allows(ctx, from, brokerkit.OpDescribe, topicResource(p.Topic))
			if visible {
				topics = append(topics, shareOffsetsQuery{Topic: p.Topic})
			}
		}
		if visible {
			last := &topics[len(topics)-1]
			last.Partitions = append(last.Partitions, p.Partition)
		}
	}
	return topics, err
}

func (s *Server) describedShareOffset(number int32, o wiring.ShareOffset) kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition {
	p := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{
		Partition: number, StartOffset: o.StartOffset, LeaderEpoch: max(o.LeaderEpoch, 0), Lag: o.Lag,
	}
	switch {
	case o.Err == nil, errors.Is(o.Err, share.ErrUnknownPartition):
		return p
	case errors.Is(o.Err, controller.ErrNoLeader):
		p.ErrorCode = kerr.LeaderNotAvailable.Code
	case errors.Is(o.Err, share.ErrInvalid):
		p.ErrorCode = kerr.InvalidGroupID.Code
	default:
		p.ErrorCode = s.groupErrorCode(o.Err)
	}
	p.ErrorMessage = errorMessage(o.Err)
	return p
}
