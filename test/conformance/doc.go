// Package conformance sends the same scripted requests to brokerkit and to
// Apache Kafka, and compares the answers.
//
// A script is played once against each broker, at every version of its API that
// brokerkit advertises. It asserts nothing: Kafka's answers are the expectation.
//
//	func TestDeleteRecordsMovesTheStart(t *testing.T) {
//		compare(t, kmsg.DeleteRecords, func(s *session) {
//			orders := s.topic("orders", 1)
//			s.write(orders, 0, batchOf("a", "b"))
//			ask(s, "the first record", deleteRecords(orders, 0, 1))
//			ask(s, "past the end", deleteRecords(orders, 0, 3))
//		})
//	}
//
// Only what must differ is hidden: ids, addresses, the present time, the wording
// of messages, and the order of lists whose order means nothing. A deliberate
// difference is asserted on both sides with session.differs, and must have a row
// in docs/compatibility.md. A full run fails if brokerkit advertises a version
// that no script compared.
//
// To see what Kafka answers while writing a script:
//
//	test/run ./conformance -run TestDeleteRecords -v -kafka-only
package conformance
