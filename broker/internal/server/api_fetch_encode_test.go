package server

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/fetchsession"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// memoryFile is the source of regions that need no disk.
type memoryFile []byte

func (f memoryFile) Acquire() (io.ReaderAt, func(), error) { return bytes.NewReader(f), func() {}, nil }

func regionOf(data []byte, onClose func()) zerocopy.Region {
	return zerocopy.NewRegion(memoryFile(data), 0, int64(len(data)), onClose)
}

// A twin is one response in both forms: ours, and kmsg's.
type twin struct {
	ours   fetchResponse
	theirs kmsg.FetchResponse
	open   int // regions
}

func drawTwin(t *rapid.T, version int16) *twin {
	w := &twin{ours: fetchResponse{
		version: version, errorCode: rapid.Int16().Draw(t, "error"), sessionID: rapid.Int32().Draw(t, "session"),
		readCommitted: rapid.Bool().Draw(t, "read committed"),
	}}
	w.theirs = kmsg.FetchResponse{Version: version, ErrorCode: w.ours.errorCode, SessionID: w.ours.sessionID}
	// A topic can come back after another. Lengths from 127 on take two bytes when compact.
	for i := range rapid.IntRange(0, 3).Draw(t, "topics") {
		key := fetchsession.Key{Topic: strings.Repeat("t", 1+200*(i%2))}
		if version >= 13 {
			key = fetchsession.Key{TopicID: brokerkit.TopicID{byte(1 + i%2)}}
		}
		topic := kmsg.FetchResponseTopic{Topic: key.Topic, TopicID: key.TopicID}
		for range rapid.IntRange(1, 3).Draw(t, "partitions") {
			topic.Partitions = append(topic.Partitions, w.drawPartition(t, key))
		}
		w.theirs.Topics = append(w.theirs.Topics, topic)
	}
	for range rapid.IntRange(0, 2).Draw(t, "leaders") {
		b := kmsg.MetadataResponseBroker{NodeID: rapid.Int32().Draw(t, "id"), Host: "host", Port: 9092, Rack: rapid.Ptr(rapid.String(), true).Draw(t, "rack")}
		w.ours.leaders = append(w.ours.leaders, b)
		if version >= 16 {
			w.theirs.Brokers = append(w.theirs.Brokers, kmsg.FetchResponseBroker(b))
		}
	}
	return w
}

func (w *twin) drawPartition(t *rapid.T, key fetchsession.Key) kmsg.FetchResponseTopicPartition {
	key.Partition = rapid.Int32().Draw(t, "partition")
	codes := []int16{0, 0, kerr.OffsetOutOfRange.Code, kerr.UnknownTopicOrPartition.Code, kerr.UnknownTopicID.Code}
	code := rapid.IntRange(0, len(codes)-1).Draw(t, "code")
	f := &fetchResult{
		Cursor: &fetchsession.Cursor{Key: key}, errorCode: codes[code],
		bounds: fetchsession.Bounds{
			HighWatermark: rapid.Int64().Draw(t, "watermark"), LastStable: rapid.Int64().Draw(t, "stable"), LogStart: rapid.Int64().Draw(t, "start"),
		},
	}
	w.ours.partitions = append(w.ours.partitions, f)

	p := kmsg.NewFetchResponseTopicPartition()
	p.Partition, p.ErrorCode = key.Partition, f.errorCode
	p.HighWatermark, p.LastStableOffset, p.LogStartOffset = f.bounds.HighWatermark, f.bounds.LastStable, f.bounds.LogStart
	if code > 2 || f.errorCode == 0 && w.ours.readCommitted {
		p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{}
	}
	if f.errorCode == 0 && w.ours.readCommitted {
		for i := range rapid.Int64Range(0, 2).Draw(t, "aborted") {
			f.aborted = append(f.aborted, log.AbortedTransaction{ProducerID: 7 + i, First: 1<<40 + i})
			p.AbortedTransactions = append(p.AbortedTransactions, kmsg.FetchResponseTopicPartitionAbortedTransaction{ProducerID: 7 + i, FirstOffset: 1<<40 + i})
		}
	}
	// Empty records are never null.
	p.RecordBatches = bytes.Repeat([]byte{byte(key.Partition)}, rapid.SampledFrom([]int{0, 1, 126, 127, 20_000}).Draw(t, "bytes"))
	if len(p.RecordBatches) > 0 {
		f.records = regionOf(p.RecordBatches, func() { w.open-- })
		w.open++
	}
	if rapid.Bool().Draw(t, "diverging") {
		p.DivergingEpoch.Epoch, p.DivergingEpoch.EndOffset = 3, 1<<40
		f.diverging = &p.DivergingEpoch
	}
	if rapid.Bool().Draw(t, "redirected") {
		p.CurrentLeader.LeaderID, p.CurrentLeader.LeaderEpoch = 2, 7
		f.leader = &p.CurrentLeader
	}
	return p
}

func TestFetchResponsesAreEncodedAsKmsgEncodesThem(t *testing.T) {
	served := apisByKey()[kmsg.Fetch.Int16()]
	for version := served.minVersion; version <= served.maxVersion; version++ {
		t.Run(fmt.Sprint("v", version), rapid.MakeCheck(func(t *rapid.T) {
			w := drawTwin(t, version)
			require.Equal(t, w.theirs.IsFlexible(), w.ours.isFlexible())

			var message zerocopy.Message
			w.ours.encode(&message, []byte("left over from the last response"))
			want := w.theirs.AppendTo(nil)
			require.EqualValues(t, len(want), message.Len())
			var sent bytes.Buffer
			_, err := message.Send(&sent)
			require.NoError(t, err)
			require.Equal(t, want, sent.Bytes())

			message.Reset()
			require.Zero(t, w.open, "the message takes over every region")
		}))
	}
}
