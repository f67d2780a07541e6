package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/replica"
)

// conditionOf returns the condition of a partition's batch, or nil if it has none. Kafka has no such
// write: it comes in a tagged field. Its outcome tells what the topic holds, so the client must be
// allowed to read as well.
func (s *Server) conditionOf(ctx context.Context, from caller, topic string, part *kmsg.ProduceRequestTopicPartition) (*replica.Condition, error) {
	c, err := fetchtag.ConditionOf(part)
	switch {
	case err != nil:
		return nil, refuse(kerr.InvalidRequest, "%v", err)
	case c == nil:
		return nil, nil
	case c.Offset < -1 || c.Offset == -1 && c.Key == nil:
		return nil, refuse(kerr.InvalidRequest, "the condition's offset is %d, which no partition can have", c.Offset)
	}
	if err := s.require(ctx, from, brokerkit.OpRead, topicResource(topic)); err != nil {
		return nil, err
	}
	if err := s.Tables.CheckFormat(); err != nil {
		return nil, err
	}
	cond := &replica.Condition{Test: log.EndIs(c.Offset), LeaderEpoch: c.LeaderEpoch, Resent: c.Resent}
	if c.Key != nil {
		cond.Test = log.LastIs(c.Key, c.Offset)
		cond.OnKey = true
	}
	return cond, nil
}

// partitionCount returns how many partitions a topic has, or zero if it is unknown.
func (s *Server) partitionCount(topic string) int32 {
	if t, ok := s.Node.Metadata().Topic(topic); ok {
		return int32(len(t.Partitions))
	}
	return 0
}
