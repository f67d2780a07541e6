package controller

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// A bench is a term without its loop, on three brokers with a topic t, and the end of
// the stream at broker 2.
type bench struct {
	*term
	t        testing.TB
	now      time.Time
	follower *controllercore.StreamReader
}

var (
	benchCaller    = controllercore.Caller{ID: 2, Epoch: 1}
	benchPartition = brokerkit.TopicPartition{Topic: "t"}
	benchTopicID   = brokerkit.TopicID{1}
	benchLog       = brokerkit.LogID{TopicPartition: brokerkit.TopicPartition{Topic: "u", Partition: 1}, TopicID: brokerkit.TopicID{0, 7}}
)

func newBench(t testing.TB) *bench { return newBenchWith(t, map[string][]byte{}) }

// newRestoredBench awaits the confirmation of a restore, and broker 2 has a log of a topic u.
func newRestoredBench(t testing.TB) *bench {
	b := newBenchWith(t, map[string][]byte{controllercore.RestoredKey: controllercore.EncodeRecovered()})
	b.answer(request{Op: opUnassigned, From: benchCaller, Logs: []brokerkit.LogID{benchLog}})
	b.now = b.now.Add(time.Minute) // the wait for the other brokers' lists is over
	b.catchUp()
	return b
}

func newBenchWith(t testing.TB, keys map[string][]byte) *bench {
	b := &bench{term: &term{node: &Node{}}, t: t, now: time.Unix(1e9, 0), follower: controllercore.NewStreamReader(benchCaller.ID)}
	keys[controllercore.TopicsDir+"/t"] = []byte(`{"version":1,"partitions":{"0":[2,1,3]}}`)
	for id := range brokerkit.BrokerID(3) {
		keys[controllercore.BrokerKey(id+1)] = controllercore.Registration{Epoch: 1}.Encode(b.now)
	}
	var next brokerkit.TopicID
	var err error
	b.core, err = controllercore.Load(controllercore.Config{ID: 1, Epoch: 1, NewTopicID: func() brokerkit.TopicID {
		next[0]++
		return next
	}}, b.now, keys)
	require.NoError(t, err)
	b.publisher.publish(b.core.Flush().Delta)
	b.follower.Registered(benchCaller.Epoch)
	b.catchUp()
	return b
}

// answer returns the reply to req as it would travel.
func (b *bench) answer(req request) []byte {
	r := b.dispatch(b.now, req)
	require.NoError(b.t, b.core.Check())
	step := b.core.Flush()
	least := Limits{Conditions: 16, Writes: 64, Bytes: 512 << 10}
	for _, txn := range packTxns(least, nil, step.Writes) {
		require.NoError(b.t, least.Check(txn))
	}
	if r.Offset = b.publisher.publish(step.Delta); req.Op == opPoll {
		r.Deltas = b.publisher.serve(controllercore.Poll{From: req.From, After: req.After})
	}
	r.Version = messageVersion
	message, err := json.Marshal(r)
	require.NoError(b.t, err)
	return message
}

// catchUp checks that the follower can reach the controller's position.
func (b *bench) catchUp() {
	req := request{Op: opPoll, From: benchCaller, After: b.follower.Poll().After}
	r, err := decodeReply(b.answer(req), req)
	require.NoError(b.t, err)
	b.accept(r)
	require.Equal(b.t, b.publisher.stream.Image().Offset, b.follower.Image().Offset)
	require.Len(b.t, b.follower.Image().Topics, len(b.publisher.stream.Image().Topics))
}

// accept checks that no delta leaves metadata that a reader could trip over.
func (b *bench) accept(r reply) {
	for _, delta := range r.Deltas {
		if _, ok := b.follower.Accept(delta); !ok {
			continue
		}
		m := newMetadata(b.follower.Image())
		for _, topic := range m.Topics() {
			byID, _ := m.TopicByID(topic.ID)
			require.Same(b.t, topic, byID)
			for i, p := range topic.Partitions {
				require.Equal(b.t, brokerkit.TopicPartition{Topic: topic.Name, Partition: int32(i)}, p.TopicPartition)
			}
		}
	}
}

func seedRequests() []request {
	rules := []brokerkit.ACL{{Principal: "User:a", Host: "*", Operation: "read", Resource: brokerkit.Resource{Kind: "topic", Name: "t"}}}
	return []request{
		{Op: opPoll, After: controllercore.StreamOffset{Epoch: 1}},
		{Op: opPoll, After: controllercore.StreamOffset{Epoch: 1, Sequence: math.MinInt64}},
		{Op: opShutdown},
		{Op: opProducerIDs},
		{Op: opProposeISR, Proposals: []brokerkit.ISRProposal{{TopicPartition: benchPartition, TopicID: benchTopicID, ISR: []brokerkit.ISRMember{{ID: 2, Epoch: 1}}}}},
		{Op: opReport, Reports: []brokerkit.ReplicaReport{{TopicPartition: benchPartition, TopicID: benchTopicID, Status: brokerkit.ReplicaLost}}},
		{Op: opCreateTopics, Token: "x", Topics: []controllercore.TopicSpec{{Name: "u", Partitions: 2, Settings: map[string]string{"retention.ms": "5"}}}},
		{Op: opDeleteTopics, Deletions: []controllercore.TopicRef{{Name: "t"}}},
		{Op: opCreatePartitions, NewPartitions: []controllercore.PartitionsSpec{{Topic: "t", Count: 2, Assignment: [][]brokerkit.BrokerID{{1, 2, 3}}}}},
		{Op: opAlterSettings, Changes: []controllercore.SettingsChange{{Topic: "t", Edits: []controllercore.Edit{{Op: controllercore.EditAppend, Name: "cleanup.policy", Value: "compact"}}}}},
		{Op: opReassign, Reassignments: []controllercore.Reassignment{{TopicPartition: benchPartition, Replicas: []brokerkit.BrokerID{3, 1}}}},
		{Op: opElectLeaders, Unclean: true, Partitions: []brokerkit.TopicPartition{benchPartition}},
		{Op: opAddACLs, ACLs: rules},
		{Op: opRemoveACLs, ACLs: rules},
	}
}

// laterSeedRequests have the operations and fields that a release with only format 1 lacks.
func laterSeedRequests() []request {
	summary := &brokerkit.LogSummary{Committed: brokerkit.EpochEnd{EndOffset: 4}, Epochs: []brokerkit.EpochEnd{{Epoch: 3, EndOffset: 9}, {EndOffset: 5}}}
	ahead := brokerkit.ReplicaReport{TopicPartition: benchPartition, TopicID: benchTopicID, Status: brokerkit.ReplicaAhead, LastEpoch: 3, EndOffset: 9}
	intact := ahead
	intact.Status, intact.LeaderEpoch, intact.Summary = brokerkit.ReplicaIntact, 4, summary
	further := brokerkit.LogID{TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: 2}, TopicID: benchTopicID}
	negative := brokerkit.LogID{TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: -1}, TopicID: benchTopicID}
	return []request{
		{Op: opPoll, StoreVersion: `{"epoch":9,"sequence":2,"term":6,"time":5,"max_epoch":7,"next_producer_id":8,"format":2}`},
		{Op: opReportDisk, DiskFull: true},
		{Op: opReport, Reports: []brokerkit.ReplicaReport{ahead, intact}},
		{Op: opUnassigned, Logs: []brokerkit.LogID{benchLog, further, negative}},
		{Op: opRestoreStatus},
		{Op: opAdoptTopics, Adoptions: []controllercore.TopicRef{{Name: "u"}, {ID: benchLog.TopicID}, {Name: "t", ID: benchLog.TopicID}, {}}},
		{Op: opConfirmRestore},
	}
}

// Releases that support one format talk to each other, so what is in the file must be
// understood and sent for as long as format 1 is supported. Many of its names are those
// of Go's fields.
func TestMessagesOfVersionOneKeepTheirFields(t *testing.T) {
	text, err := os.ReadFile("testdata/messages1.jsonl")
	require.NoError(t, err)
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	require.GreaterOrEqual(t, len(lines), 2*len(seedRequests()))
	for pair := range slices.Chunk(lines, 2) {
		requireKnown[request](t, pair[0])
		requireKnown[reply](t, pair[1])
	}
}

func requireKnown[T request | reply](t *testing.T, message []byte) {
	decoder := json.NewDecoder(bytes.NewReader(message))
	decoder.DisallowUnknownFields()
	require.NoError(t, decoder.Decode(new(T)), "%s", message)
}

// Each input is tried as a request, which must leave a state that can be stored and
// followed, and as the reply to a poll.
func FuzzMessages(f *testing.F) {
	for _, req := range slices.Concat(seedRequests(), laterSeedRequests()) {
		req.Version, req.From = messageVersion, benchCaller
		message, err := json.Marshal(req)
		require.NoError(f, err)
		f.Add(message)
		b := newBench(f)
		b.answer(req)
		f.Add(b.answer(request{Op: opPoll, From: benchCaller, After: b.follower.Poll().After}))
	}
	for _, topics := range []string{`{"name":"u","id":"AQAAAAAAAAAAAAAAAAAAAA"}`, `{"name":"u"},{"name":"v"}`, `{"name":"u","partitions":[{"Topic":"v"}]}`} {
		f.Add([]byte(`{"version":1,"deltas":[{"position":{"epoch":1,"sequence":2},"brokers":[{"id":2,"epoch":1}],"topics":[` + topics + `]}]}`))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		newBench(t).try(message)
		newRestoredBench(t).try(message)
	})
}

func (b *bench) try(message []byte) {
	if req, err := decodeRequest(message); err == nil {
		b.answer(req)
		b.catchUp()
	} else {
		require.ErrorContains(b.t, err, "controller: ")
	}
	if r, err := decodeReply(message, request{Op: opPoll}); err == nil {
		b.accept(r)
	}
}
