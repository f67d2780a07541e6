package broker

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// A shareSession is a worker's share session on one broker, for one goroutine at a time. It opens with
// its first request, and has a connection of its own. When that closes, the broker releases its jobs.
type shareSession struct {
	worker *worker
	leader brokerkit.BrokerID

	// router is nil while the session is not open.
	router *leaderRouter
	// id is new each time that it opens, so that it inherits no locks that it knows nothing of.
	id    string
	epoch int32
	// listed has the partitions that the broker fetches from, in order.
	listed []int32
}

// sharePartitionRequests holds what a ShareFetch has to say about single partitions.
type sharePartitionRequests map[int32]*kmsg.ShareFetchRequestTopicPartition

func (r sharePartitionRequests) of(partition int32) *kmsg.ShareFetchRequestTopicPartition {
	if r[partition] == nil {
		r[partition] = &kmsg.ShareFetchRequestTopicPartition{Partition: partition}
	}
	return r[partition]
}

// prepare gives a session that is not open the id that it will open with.
func (s *shareSession) prepare() {
	if s.router == nil {
		s.router = newLeaderRouter(s.worker.broker)
		s.router.waits = s.worker.waits
		s.id = rand.Text()
	}
}

// fetch completes req and sends it. The session then lists the partitions in led, which is sorted. After
// an error it is closed.
func (s *shareSession) fetch(ctx context.Context, req *kmsg.ShareFetchRequest, named sharePartitionRequests, led []int32) (*kmsg.ShareFetchResponse, error) {
	s.prepare()
	req.GroupID = &s.worker.queue.Group
	req.MemberID = new(s.id)
	req.ShareSessionEpoch = s.epoch
	s.listPartitions(req, named, led)
	resp, err := s.send(ctx, req)
	if err != nil {
		s.close()
		return nil, err
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	s.listed = led
	return resp, nil
}

func (s *shareSession) listPartitions(req *kmsg.ShareFetchRequest, named sharePartitionRequests, led []int32) {
	forgotten := kmsg.ShareFetchRequestForgottenTopicsData{TopicID: s.worker.topicID}
	if !slices.Equal(led, s.listed) {
		for _, partition := range slices.Concat(led, s.listed) {
			named.of(partition)
		}
	}
	topic := kmsg.ShareFetchRequestTopic{TopicID: s.worker.topicID}
	for partition, p := range named {
		topic.Partitions = append(topic.Partitions, *p)
		if _, isLed := slices.BinarySearch(led, partition); !isLed {
			forgotten.Partitions = append(forgotten.Partitions, partition)
		}
	}
	req.Topics = []kmsg.ShareFetchRequestTopic{topic}
	req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{forgotten}
}

func (s *shareSession) send(ctx context.Context, req *kmsg.ShareFetchRequest) (*kmsg.ShareFetchResponse, error) {
	leader, live := s.worker.broker.node.Metadata().Broker(s.leader)
	if !live {
		return nil, fmt.Errorf("%w: broker %d is down", controller.ErrNoLeader, s.leader)
	}
	answer, _, err := s.router.requestBroker(ctx, leader, req)
	if err != nil {
		return nil, err
	}
	resp := answer.(*kmsg.ShareFetchResponse)
	return resp, shareError(resp.ErrorCode, resp.ErrorMessage)
}

func (s *shareSession) close() {
	if s.router != nil {
		s.router.close()
	}
	*s = shareSession{worker: s.worker, leader: s.leader}
}

// partitionsOf returns the answers in a response about one topic.
func partitionsOf(resp *kmsg.ShareFetchResponse) []kmsg.ShareFetchResponseTopicPartition {
	if len(resp.Topics) == 0 {
		return nil
	}
	return resp.Topics[0].Partitions
}
