package replica

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log/record"
)

// FuzzReplication reads its input as a request and as a reply. Whatever decodes must encode
// to the same bytes, and is then given to a running cluster as if broker 3 had sent or
// received it. That may cost broker 3 its log, but the others nothing.
func FuzzReplication(f *testing.F) {
	at := partitionRequest{FetchState: replicacore.FetchState{BrokerEpoch: 1, Safe: 1, End: 1}}
	for _, kind := range []requestKind{kindFetch, kindProgress} {
		req := request{kind: kind, fetchID: fetchID{1, 1000}, wait: time.Second, maxBytes: 100, maxPartitionBytes: 100}
		req.forgotten, req.partitions = []partitionID{{partition: 1}}, []partitionRequest{at}
		f.Add(req.appendTo(nil))
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Unix(1e9, 0)}, record.Record{Value: []byte("x")})
	require.NoError(f, err)
	f.Add(encodeReply(partitionResponse{Answer: replicacore.Answer{HighWatermark: 1}, batches: batch}, partitionResponse{leaderErr: ErrFencedEpoch}))
	f.Add(encodeReply(partitionResponse{Answer: replicacore.Answer{Action: replicacore.Truncate, Shared: replicacore.EpochEnd{EndOffset: 1}}}))
	f.Add(encodeReply(partitionResponse{Answer: replicacore.Answer{Action: replicacore.Reset, Start: 9}}))

	f.Fuzz(func(t *testing.T, data []byte) {
		if answers, err := decodeReply(data); err == nil {
			require.Equal(t, data, encodeReply(answers...))
			inCluster(t, func(_ *testing.T, c *testCluster) { c.survive(func() { c.forgeReply(answers) }) })
		}
		if body, ok := bytes.CutPrefix(data, []byte{wireVersion}); ok {
			req, err := decodeRequest(body)
			if err != nil {
				require.ErrorIs(t, err, errMalformed)
				return
			}
			require.Equal(t, data, req.appendTo(nil))
			inCluster(t, func(_ *testing.T, c *testCluster) { c.survive(func() { c.forgeRequest(req) }) })
		}
	})
}

func encodeReply(answers ...partitionResponse) []byte {
	e := encodeReplyHeader(statusOK, len(answers))
	for _, a := range answers {
		e.partitionResponse(a, int64(len(a.batches)))
	}
	for _, a := range answers {
		e = append(e, a.batches...)
	}
	return e
}

// survive checks that brokers 1 and 2 keep their records and commit more after a mishap.
func (c *testCluster) survive(mishap func()) {
	require.NoError(c.t, wait(c.append(1, AcksAll, "a")))
	require.NoError(c.t, wait(c.append(1, AcksAll, "b")))
	mishap()
	require.NoError(c.t, wait(c.append(1, AcksAll, "c")))
	c.requireLogs("a b c", 1, 2)
}

func (c *testCluster) forgeRequest(req *request) {
	req.from = 3
	for i := range req.partitions {
		req.partitions[i].id.topic = c.on(1).id.topic
	}
	_, _ = c.handle(req.appendTo(nil))
}

func (c *testCluster) forgeReply(answers []partitionResponse) {
	answers = slices.Clone(answers)
	for i := range answers {
		answers[i].id.topic = c.on(1).id.topic
	}
	var once sync.Once
	c.isolate(2)
	c.locked(func() {
		c.tamper = func(reply []byte) []byte {
			once.Do(func() { reply = encodeReply(answers...) })
			return reply
		}
	})
	c.pass(time.Second)
	c.locked(func() { c.tamper, c.cut = nil, nil })
}
