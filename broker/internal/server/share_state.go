package server

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// shareStateCodes maps the share coordinator's errors to Kafka's, in the APIs on share state.
var shareStateCodes = []struct {
	err  error
	code *kerr.Error
}{
	{share.ErrNotCoordinator, kerr.NotCoordinator},
	{share.ErrLoading, kerr.CoordinatorLoadInProgress},
	{share.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{share.ErrFencedLeader, kerr.FencedLeaderEpoch},
	{share.ErrFencedState, kerr.FencedStateEpoch},
	{share.ErrUninitialized, kerr.InvalidRequest},
	{share.ErrInvalid, kerr.InvalidRequest},
	{share.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{share.ErrLimit, kerr.PolicyViolation},
}

// shareStateCalls is what one request asks of the share coordinator: a call for each partition.
type shareStateCalls struct {
	group string
	calls []shareStateCall
}

// A shareStateCall has the places in the response for its error.
type shareStateCall struct {
	key     share.Key
	code    *int16
	message **string
	run     func(share.Key) error
}

func (c *shareStateCalls) add(topic brokerkit.TopicID, partition int32, code *int16, message **string, run func(share.Key) error) {
	c.calls = append(c.calls, shareStateCall{share.Key{Group: c.group, TopicID: topic, Partition: partition}, code, message, run})
}

// runShareStateCalls makes the calls side by side. Like Kafka it makes none, and the answer is to be
// empty, if the request has no group.
func (s *Server) runShareStateCalls(c shareStateCalls) (answered bool) {
	if c.group == "" {
		return false
	}
	unavailable := s.Shares.CheckFormat()
	inParallel(len(c.calls), func(i int) {
		call := c.calls[i]
		err := unavailable
		if err == nil {
			err = call.run(call.key)
		}
		*call.code, *call.message = s.errorCodeAndMessage(shareStateRefusal(err))
	})
	return true
}

func shareStateRefusal(err error) error {
	for _, c := range shareStateCodes {
		if errors.Is(err, c.err) {
			return &refusedError{c.code, err.Error()}
		}
	}
	return err
}

// checkSharePartitionExists leaves a negative partition for the coordinator to refuse.
func (s *Server) checkSharePartitionExists(key share.Key) error {
	topic, ok := s.Node.Metadata().TopicByID(key.TopicID)
	if key.Partition >= 0 && (!ok || int(key.Partition) >= len(topic.Partitions)) {
		return fmt.Errorf("%w: partition %d of the topic with the id %s", share.ErrUnknownPartition, key.Partition, key.TopicID)
	}
	return nil
}
