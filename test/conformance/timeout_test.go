package conformance

import (
	"fmt"
	"testing"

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
