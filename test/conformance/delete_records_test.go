package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDeleteRecordsMovesTheStart(t *testing.T) {
	compare(t, kmsg.DeleteRecords, func(s *session) {
		orders := s.topic("orders", 2)
		s.write(orders, 0, batchOf("a", "b", "c"), batchOf("d", "e"))

		ask(s, "nothing", deleteRecords(orders, 0, 0))
		ask(s, "into a batch", deleteRecords(orders, 0, 2))
		s.noteLog("the log after that", orders)
		ask(s, "fetch below the start", fetch(from(orders, position(0, 1))))
		ask(s, "a time below the start", listOffsets(orders, offsetAt(0, t0)))
		ask(s, "below the start", deleteRecords(orders, 0, 1))
		ask(s, "past the end", deleteRecords(orders, 0, 6))
		ask(s, "a negative offset", deleteRecords(orders, 0, -2))
		ask(s, "up to the watermark", deleteRecords(orders, 0, -1))
		s.noteLog("the emptied log", orders)
		ask(s, "produce to the emptied log", produce(orders, 0, batchOf("f").encode()))
		ask(s, "exactly to the end", deleteRecords(orders, 0, 6))
		ask(s, "an empty partition", deleteRecords(orders, 1, -1))
	})
}

func TestDeleteRecordsRefuses(t *testing.T) {
	compare(t, kmsg.DeleteRecords, func(s *session) {
		orders := s.topic("orders", 1)
		s.write(orders, 0, batchOf("a", "b", "c"))
		ask(s, "a missing topic", deleteRecords(s.missingTopic(), 0, 0))
		ask(s, "a missing partition", deleteRecords(orders, 1, 0))
		ask(s, "a negative partition", deleteRecords(orders, -1, 0))
		ask(s, "no topics", &kmsg.DeleteRecordsRequest{})

		mixed := deleteRecords(orders, 0, 1)
		mixed.Topics = append(mixed.Topics, deleteRecords(s.missingTopic(), 0, 0).Topics...)
		ask(s, "one good and one bad", mixed)

		ask(s, "a compacted topic", deleteRecords(s.topic("compacted", 1, "cleanup.policy=compact"), 0, 0))
		ask(s, "a topic with both policies", deleteRecords(s.topic("both", 1, "cleanup.policy=compact,delete"), 0, 0))
		ask(s, "a topic with no policy", deleteRecords(s.topic("neither", 1, "cleanup.policy="), 0, 0))
	})
}
