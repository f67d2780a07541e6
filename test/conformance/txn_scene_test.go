package conformance

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A txnProtocol is one of Kafka's two. The versions of a producer's requests select it.
type txnProtocol string

const (
	beforeKIP890 txnProtocol = "before KIP-890" // the client enrols partitions, and keeps its epoch
	kip890       txnProtocol = "KIP-890"        // a write enrols its partition, and each end raises the epoch
)

var txnProtocols = []txnProtocol{beforeKIP890, kip890}

// lastBeforeKIP890 holds the highest versions of the older protocol.
var lastBeforeKIP890 = map[kmsg.Key]int16{kmsg.Produce: 11, kmsg.AddPartitionsToTxn: 3, kmsg.TxnOffsetCommit: 4, kmsg.EndTxn: 4}

// protocolOf returns the protocol that this play's requests of api belong to.
func (s *session) protocolOf(api kmsg.Key) txnProtocol {
	if s.versionOf(api) <= lastBeforeKIP890[api] {
		return beforeKIP890
	}
	return kip890
}

// An outcome is how a transaction ends.
type outcome string

const (
	commits outcome = "commit"
	aborts  outcome = "abort"
)

var outcomes = []outcome{commits, aborts}

// A txnState is a condition in which a script can find a transactional id.
type txnState string

const (
	txnUnknown   txnState = "unknown"
	txnEmpty     txnState = "Empty"
	txnOngoing   txnState = "Ongoing"
	txnCommitted txnState = "CompleteCommit"
	txnAborted   txnState = "CompleteAbort"
)

var txnStates = []txnState{txnUnknown, txnEmpty, txnOngoing, txnCommitted, txnAborted}

// A producer is one instance of a transactional producer. Its methods that return a request
// change nothing. The others set a scene, so they must succeed and are not compared.
type producer struct {
	name  string // the transactional id
	id    int64
	epoch int16

	protocol  txnProtocol
	stage     *session // which speaks that protocol
	sequences map[partitionID]int32
}

type partitionID struct {
	topic     string
	partition int32
}

// stageFor is [session.stage] for the requests of one protocol.
func (s *session) stageFor(protocol txnProtocol) *session {
	if protocol == kip890 {
		return s.stage()
	}
	older := s.stage().stage()
	for api, version := range lastBeforeKIP890 {
		older.pin(api, version)
	}
	return older
}

// transactionalID returns an id that is not yet in use, once its coordinator answers.
func (s *session) transactionalID(short string) string {
	s.t.Helper()
	id := s.name(short)
	s.await(id+" has a coordinator", func() bool {
		return call(s.stage(), findTxnCoordinator(id)).Coordinators[0].ErrorCode == 0 &&
			s.describeTxn(id).ErrorCode == kerr.TransactionalIDNotFound.Code
	})
	return id
}

// startProducer returns the first instance of a new transactional id.
func (s *session) startProducer(protocol txnProtocol, short string) *producer {
	s.t.Helper()
	p := &producer{name: s.transactionalID(short), protocol: protocol, stage: s.stageFor(protocol)}
	p.init(longMillis)
	s.aliasProducer(p.id, short)
	return p
}

func (s *session) aliasProducer(id int64, name string) { s.alias(producerKey(id), name) }

// producerIn drives a new transactional id to a state. Its epoch is above zero, and a
// transaction that it has or had wrote one record to partition 0 of orders.
func (s *session) producerIn(state txnState, protocol txnProtocol, short string, orders topic) *producer {
	s.t.Helper()
	if state == txnUnknown {
		p := &producer{name: s.transactionalID(short), id: s.newProducer(), epoch: 1, protocol: protocol, stage: s.stageFor(protocol)}
		s.aliasProducer(p.id, short)
		return p
	}
	p := s.startProducer(protocol, short)
	p.init(longMillis)
	if state != txnEmpty {
		p.write(orders, "in the scene")
	}
	switch state {
	case txnCommitted:
		p.end(commits)
	case txnAborted:
		p.end(aborts)
	}
	return p
}

// eachTxnState runs try once for each state. Through fresh, try gets as many producers in
// that state as it needs.
func (s *session) eachTxnState(protocol txnProtocol, orders topic, try func(fresh func(label string) *producer)) {
	for _, state := range txnStates {
		try(func(label string) *producer {
			s.scene = string(protocol) + ", " + string(state) + ", " + label + ": "
			return s.producerIn(state, protocol, s.scene, orders)
		})
	}
	s.scene = ""
}

// An identity is a producer's own id and epoch, or a mistake in them.
type identity struct {
	label string
	edit  func(*producer)
}

var anEarlierEpoch = identity{"an earlier epoch", func(p *producer) { p.epoch-- }}

var identities = []identity{
	{"as itself", func(*producer) {}},
	anEarlierEpoch,
	{"a later epoch", func(p *producer) { p.epoch++ }},
	{"another producer id", func(p *producer) { p.id += 1 << 40 }},
}

// as returns a copy of p with another identity.
func (p *producer) as(who identity) *producer { return edited(new(*p), who.edit) }

// init makes p a new instance, which fences the one before.
func (p *producer) init(timeoutMillis int32) {
	p.stage.t.Helper()
	var resp *kmsg.InitProducerIDResponse
	p.mustSucceed(func() int16 {
		resp = call(p.stage, initProducer(p.name, timeoutMillis))
		return resp.ErrorCode
	})
	p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[partitionID]int32{}
}

// enrol adds a partition to the transaction, if the protocol leaves that to the client.
func (p *producer) enrol(t topic, partition int32) {
	p.stage.t.Helper()
	if p.protocol == beforeKIP890 {
		p.mustSucceed(func() int16 {
			return call(p.stage, p.addPartitions(partitionsOf(t, partition))).Topics[0].Partitions[0].ErrorCode
		})
	}
}

// enrolGroup is enrol for a group's offsets.
func (p *producer) enrolGroup(group string) {
	p.stage.t.Helper()
	if p.protocol == beforeKIP890 {
		p.mustSucceed(func() int16 { return call(p.stage, p.addOffsets(group)).ErrorCode })
	}
}

// write appends one batch to a topic's first partition, in the transaction.
func (p *producer) write(t topic, values ...string) {
	p.stage.t.Helper()
	p.writeBatch(t, 0, p.batch(p.sequence(t, 0), values...))
}

func (p *producer) writeBatch(t topic, partition int32, b batch) {
	p.stage.t.Helper()
	p.enrol(t, partition)
	p.mustSucceed(func() int16 { return call(p.stage, p.produce(t, partition, b)).Topics[0].Partitions[0].ErrorCode })
	p.sequences[partitionID{t.name, partition}] += b.NumRecords
}

// sequence returns the one that a partition expects next.
func (p *producer) sequence(t topic, partition int32) int32 {
	return p.sequences[partitionID{t.name, partition}]
}

// stageOffset commits an offset in the transaction.
func (p *producer) stageOffset(m *member, t topic, partition int32, offset int64) {
	p.stage.t.Helper()
	p.enrolGroup(m.group)
	p.mustSucceed(func() int16 {
		return call(p.stage, p.commitOffsets(m, t, staged(partition, offset))).Topics[0].Partitions[0].ErrorCode
	})
}

// end returns once the transaction's markers are written.
func (p *producer) end(o outcome) {
	p.stage.t.Helper()
	resp := call(p.stage, p.endTxn(o))
	p.stage.requireOK(resp.ErrorCode)
	if p.protocol == kip890 {
		p.id, p.epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[partitionID]int32{}
	}
	p.stage.settledTxn(p.name)
}

func (p *producer) mustSucceed(request func() int16) {
	p.stage.t.Helper()
	p.stage.requireOK(p.stage.finalCode(request))
}

// finalCode repeats a request until its error is not one to retry.
func (s *session) finalCode(request func() int16) (code int16) {
	s.t.Helper()
	s.await("the answer is final", func() bool {
		code = request()
		return code != kerr.ConcurrentTransactions.Code && !kerr.IsRetriable(kerr.ErrorForCode(code))
	})
	return code
}

func (s *session) describeTxn(id string) kmsg.DescribeTransactionsResponseTransactionState {
	s.t.Helper()
	return call(s.stage(), describeTransactions(id)).TransactionStates[0]
}

// settledTxn describes a transactional id once its coordinator has no markers to write.
func (s *session) settledTxn(id string) (d kmsg.DescribeTransactionsResponseTransactionState) {
	s.t.Helper()
	s.await(id+" has its markers", func() bool {
		d = s.describeTxn(id)
		return !strings.HasPrefix(d.State, "Prepare")
	})
	return d
}

// noteTxn records what the coordinator knows of a producer.
func (s *session) noteTxn(label string, p *producer) {
	s.t.Helper()
	s.note(label, s.settledTxn(p.name))
}

// noteCommitted records what a committed reader is sent of a topic's first partition, and
// what the partition knows of its producers.
func (s *session) noteCommitted(label string, t topic) {
	s.t.Helper()
	s.note(label+": the log", withoutLaterAborts(call(s.stage(), fetchCommitted(from(t, position(0, 0)))).Topics[0].Partitions[0]))
	s.note(label+": its producers", call(s.stage(), describeProducers(t, 0)).Topics[0].Partitions[0])
}

// withoutLaterAborts drops the aborted transactions that begin after the last batch, which no client looks at.
func withoutLaterAborts(p kmsg.FetchResponseTopicPartition) kmsg.FetchResponseTopicPartition {
	lastBatch := int64(-1)
	if whole, _ := splitBatches(p.RecordBatches); len(whole) > 0 {
		lastBatch = int64(binary.BigEndian.Uint64(whole[len(whole)-1]))
	}
	p.AbortedTransactions = slices.DeleteFunc(slices.Clone(p.AbortedTransactions), func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
		return a.FirstOffset > lastBatch
	})
	return p
}
