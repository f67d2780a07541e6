package conformance

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// Positions in a request frame.
const (
	keyAt       = 4
	versionAt   = 6
	clientIDAt  = 12
	clientIDEnd = clientIDAt + 2 + len(wire.ClientID)

	rawCorrelationID = 77
)

// resized returns the parts as one frame, with its size made true.
func resized(parts ...[]byte) []byte {
	frame := slices.Concat(parts...)
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

// askRaw writes the pieces to a new connection, and records the answer as one to
// a Metadata request.
func askRaw(s *session, label string, pieces ...[]byte) {
	s.t.Helper()
	c := s.fork()
	for _, piece := range pieces {
		_, err := c.connection().Write(piece)
		require.NoError(s.t, err)
	}
	resp := kmsg.NewPtrMetadataResponse()
	resp.Version = s.version
	pending[*kmsg.MetadataResponse]{c, rawCorrelationID, resp}.answer(label)
}

func metadataFrame(s *session) []byte {
	req := metadata(s.topic("orders", 1).name)
	req.Version = s.version
	return wire.Frame(req, rawCorrelationID)
}

func TestAMalformedFrameClosesOnlyItsConnection(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		good := metadataFrame(s)
		bystander := s.connection()

		askRaw(s, "an empty frame", []byte{0, 0, 0, 0})
		askRaw(s, "a negative size", patched(good, 0, 0xff))
		askRaw(s, "a size over the limit", patched(good, 0, 0x7f))
		askRaw(s, "HTTP", []byte("GET / HTTP/1.1\r\n\r\n"))
		askRaw(s, "half a header", resized(good[:versionAt]))
		askRaw(s, "no body", resized(good[:clientIDEnd]))
		askRaw(s, "half a body", resized(good[:len(good)-8]))
		askRaw(s, "an unknown API", patched(good, keyAt, 0x7f, 0))
		askRaw(s, "a negative API", patched(good, keyAt, 0xff, 0xff))
		askRaw(s, "an API that only controllers serve", patched(good, keyAt, 0, byte(kmsg.Vote), 0, 0))
		askRaw(s, "a version from the future", patched(good, versionAt, 0, 99))
		askRaw(s, "a negative version", patched(good, versionAt, 0xff, 0xff))
		askRaw(s, "a version that was withdrawn", wire.Frame(edited(fetch(), func(r *kmsg.FetchRequest) { r.Version = 3 }), rawCorrelationID))
		askRaw(s, "a client id longer than the frame", patched(good, clientIDAt, 0x7f, 0xff))
		askRaw(s, "more topics than bytes", patched(good, clientIDEnd+1, 0x7f))

		require.Same(s.t, bystander, s.connection())
		ask(s, "a connection opened before those", metadata(s.name("orders")))
	})
}

func TestAnUnusualFrameIsAnswered(t *testing.T) {
	compare(t, kmsg.Metadata, func(s *session) {
		good := metadataFrame(s)
		askRaw(s, "a byte at a time", slices.Collect(slices.Chunk(good, 1))...)
		askRaw(s, "a null client id", resized(good[:clientIDAt], []byte{0xff, 0xff}, good[clientIDEnd:]))
		askRaw(s, "bytes after the body", resized(good, []byte("extra")))
		if (&kmsg.MetadataRequest{Version: s.version}).IsFlexible() {
			oneTag := []byte{1, 42, 3, 'n', 'e', 'w'}
			askRaw(s, "an unknown tag in the header", resized(good[:clientIDEnd], oneTag, good[clientIDEnd+1:]))
			askRaw(s, "an unknown tag in the body", resized(good[:len(good)-1], oneTag))
		}
	})
}
