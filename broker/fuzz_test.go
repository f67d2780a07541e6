package broker_test

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/testing/requesttest"
	"github.com/brokerkit/brokerkit/log/record"
)

// FuzzConnection sends two requests, and then any bytes, to a fresh broker. Its responses
// must be well formed and in order, it must not panic, and it must serve the next client.
func FuzzConnection(f *testing.F) {
	addSeeds(f)
	f.Fuzz(func(t *testing.T, first, second, rest []byte) {
		synctest.Test(t, func(t *testing.T) {
			var logged logBuffer
			c := brokertest.Start(t, brokertest.Config{
				InMemory: true,
				Settings: map[string]string{"offsets.topic.num.partitions": "1"},
				Configure: func(cfg *broker.Config) {
					cfg.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
					cfg.Authorizer, cfg.Identity.Principals = auth.ACLs{}, []string{auth.Anonymous}
				},
			})
			c.CreateTopic(broker.Topic{Name: "t"})
			c.Seed("t", valued("kept")...)

			var stream []byte
			for _, request := range [][]byte{first, second} {
				stream = kbin.AppendBytes(stream, request)
				reseal(stream[len(stream)-len(request):])
			}
			conn := dialRaw(t, c.Dial, c.Addrs()[0])
			require.NoError(t, conn.SetDeadline(time.Now().Add(5*time.Second)))
			_, _ = conn.Write(append(stream, rest...))
			responses, _ := io.ReadAll(conn)
			checkResponses(t, append(stream, rest...), responses)

			next, alive := dialRaw(t, c.Dial, c.Addrs()[0]), kmsg.MetadataResponse{Version: 1}
			next.send(frame(&kmsg.MetadataRequest{Version: 1}, 0))
			next.receive(&alive)
			require.Len(t, alive.Brokers, 1)
			require.NotRegexp(t, `panic in .*goroutine`, logged.take())
		})
	})
}

// addSeeds pairs off a request of each version that a broker advertises, and those of its peers.
func addSeeds(f *testing.F) {
	b, err := broker.Start(f.Context(), broker.Config{Dir: f.TempDir()})
	require.NoError(f, err)
	defer b.Close()
	client, err := b.Client()
	require.NoError(f, err)
	defer client.Close()
	served, err := kmsg.NewPtrApiVersionsRequest().RequestWith(f.Context(), client)
	require.NoError(f, err)
	batch, err := record.AppendBatch(nil, record.BatchOptions{}, valued("a", "b")...)
	require.NoError(f, err)

	var requests [][]byte
	for _, api := range served.ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			req := requesttest.Filled(api.ApiKey, version, 1, "t")
			switch req := req.(type) {
			case *kmsg.ProduceRequest:
				req.Acks, req.Topics[0].Partitions[0].Records = -1, batch
			case *kmsg.JoinGroupRequest:
				req.SessionTimeoutMillis, req.MemberID = 6000, ""
			}
			requests = append(requests, frame(req, int32(len(requests)))[4:])
		}
	}
	fromPeer := func(key peer.Key, message string) []byte {
		return append(kbin.AppendInt16(nil, int16(key)), "\x00\x00"+"\x00\x00\x00\x00"+"\xff\xff"+message...)
	}
	for i := 0; i < len(requests); i += 2 {
		f.Add(requests[i], requests[(i+1)%len(requests)], []byte{})
	}
	f.Add(
		fromPeer(peer.ControllerKey, `{"version":1,"op":"create_topics","from":{"id":1},"topics":[{"name":"u"}]}`),
		fromPeer(peer.ReplicaKey, "\x01\x01\x00\x00\x00\x01"+string(make([]byte, 44))),
		kbin.AppendBytes(nil, requests[len(requests)-1]))
}

// reseal puts right the checksum of each batch in a Produce.
func reseal(request []byte) {
	req, _ := decodeRequest(request)
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		for _, topic := range produce.Topics {
			for _, p := range topic.Partitions {
				resealBatch(p.Records)
			}
		}
	}
}

func resealBatch(batch []byte) {
	const checksumAt, checkedFrom = 17, 21
	if len(batch) >= record.HeaderSize {
		binary.BigEndian.PutUint32(batch[checksumAt:], crc32.Checksum(batch[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
	}
}

// decodeRequest returns as much as it can. The request is nil if its key is not Kafka's.
func decodeRequest(request []byte) (req kmsg.Request, correlationID int32) {
	r := kbin.Reader{Src: request}
	key, version, correlationID := r.Int16(), r.Int16(), r.Int32()
	if req = kmsg.RequestForKey(key); req == nil {
		return nil, correlationID
	}
	r.NullableString()
	if req.SetVersion(version); req.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	_ = req.ReadFrom(r.Src)
	return req, correlationID
}

// checkResponses requires the responses to answer the first so many requests.
func checkResponses(t *testing.T, requests, responses []byte) {
	asked, answered := kbin.Reader{Src: requests}, kbin.Reader{Src: responses}
	for len(answered.Src) > 0 {
		req, correlationID := decodeRequest(asked.Bytes())
		require.True(t, asked.Ok(), "a response to no request")
		if produce, ok := req.(*kmsg.ProduceRequest); ok && produce.Acks == 0 {
			continue
		}
		r := kbin.Reader{Src: answered.Bytes()}
		require.True(t, answered.Ok(), "a response is cut short")
		require.Equal(t, correlationID, r.Int32())
		if req == nil {
			continue
		}
		resp := req.ResponseKind()
		if resp.Key() != kmsg.ApiVersions.Int16() && resp.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		if resp.Key() == kmsg.ApiVersions.Int16() && r.Src[1] != 0 {
			continue // a refusal may be of version 0
		}
		require.NoError(t, resp.ReadFrom(r.Src))
	}
}
