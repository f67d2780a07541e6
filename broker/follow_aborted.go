package broker

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

// fetchedAborts holds the first offsets of the aborted transactions that a fetch has listed, by
// producer and in order. Each reaches from there to its producer's next marker.
type fetchedAborts map[int64][]int64

func newFetchedAborts(listed []kmsg.FetchResponseTopicPartitionAbortedTransaction) fetchedAborts {
	if len(listed) == 0 {
		return nil
	}
	aborts := fetchedAborts{}
	for _, a := range listed {
		aborts[a.ProducerID] = append(aborts[a.ProducerID], a.FirstOffset)
	}
	return aborts
}

// includes reports whether a batch belongs to one of them. It must be given all the fetched batches,
// in order.
func (a fetchedAborts) includes(b record.Batch) bool {
	firsts := a[b.ProducerID()]
	if !b.Transactional() || len(firsts) == 0 || firsts[0] > b.LastOffset() {
		return false
	}
	if b.Control() {
		a[b.ProducerID()] = firsts[1:]
	}
	return true
}
