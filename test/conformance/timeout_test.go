package conformance

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A timeout bounds the wait for other replicas, and here there are none.
func TestProduceToOneReplicaNeedsNoTimeout(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		for _, millis := range []int32{0, -1, 1} {
			for i := range 5 {
				req := produce(orders, 0, batchOf("a").encode())
				req.TimeoutMillis = millis
				ask(s, fmt.Sprintf("timeout %d, batch %d", millis, i), req)
			}
		}
		s.noteLog("the log", orders)
	})
}

func TestDeleteRecordsFromOneReplicaNeedsNoTimeout(t *testing.T) {
	compare(t, kmsg.DeleteRecords, func(s *session) {
		orders := s.topic("orders", 1)
		s.write(orders, 0, batchOf("a"), batchOf("b"))
		ask(s, "timeout 0", edited(deleteRecords(orders, 0, 1), func(r *kmsg.DeleteRecordsRequest) { r.TimeoutMillis = 0 }))
		s.noteLog("the log", orders)
	})
}

// withoutTimeout plays a change to a topic of one partition with timeouts that are not positive.
// change returns the error code, and took says whether the topic's partitions show the change.
func withoutTimeout(t *testing.T, api kmsg.Key, change func(s *session, name string, millis int32) int16, took func(partitions int) bool) {
	const row = "A timeout of 0 or less"
	compare(t, api, func(s *session) {
		for _, millis := range []int32{0, -1} {
			name := s.name(fmt.Sprint("orders", millis))
			if api != kmsg.CreateTopics {
				s.topic(fmt.Sprint("orders", millis), 1)
			}
			s.codesDiffer(row, change(s, name, millis), kerr.RequestTimedOut, nil)
			s.settle()
			s.differs(row, took(len(call(s, metadata(name)).Topics[0].Partitions)), false, true)
		}
	})
}

func TestCreateTopicsWithoutTimeout(t *testing.T) {
	withoutTimeout(t, kmsg.CreateTopics, func(s *session, name string, millis int32) int16 {
		req := createTopics(newTopic(name, 1, 1))
		req.TimeoutMillis = millis
		return call(s, req).Topics[0].ErrorCode
	}, func(partitions int) bool { return partitions == 1 })
}

func TestDeleteTopicsWithoutTimeout(t *testing.T) {
	withoutTimeout(t, kmsg.DeleteTopics, func(s *session, name string, millis int32) int16 {
		req := deleteTopics(name)
		req.TimeoutMillis = millis
		return call(s, req).Topics[0].ErrorCode
	}, func(partitions int) bool { return partitions == 0 })
}

func TestCreatePartitionsWithoutTimeout(t *testing.T) {
	withoutTimeout(t, kmsg.CreatePartitions, func(s *session, name string, millis int32) int16 {
		req := createPartitions(grown(name, 2))
		req.TimeoutMillis = millis
		return call(s, req).Topics[0].ErrorCode
	}, func(partitions int) bool { return partitions == 2 })
}
