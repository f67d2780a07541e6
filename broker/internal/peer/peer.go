// Package peer is how one broker calls another: the framing, the client and its login.
//
// Brokers reach each other on the port that clients use, under API keys far above Kafka's, which
// are not advertised. A key names the part of the broker that a request is for, and this package
// does not look into that part's messages. A request has the header of a Kafka request that is
// not flexible, followed by the part's message. The response is
//
//	size i32 | correlation id i32 | status i8 | the part's reply, or an error's text
//
// Package server has the side that answers.
package peer

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Key is the API key of a request between brokers. It says which part the request is for.
type Key int16

// The parts that talk to their peers.
const (
	ControllerKey   Key = 30000
	ReplicaKey      Key = 30001
	TransactionsKey Key = 30002
	SharesKey       Key = 30003
)

// The values of a response's status.
const (
	StatusOK     = 0
	StatusFailed = 1
)

// IsKey reports whether an API key is in the range that brokers use among themselves.
func IsKey(key int16) bool { return key >= int16(ControllerKey) }

func appendRequest(dst []byte, key Key, payload []byte) []byte {
	const header = 2 + 2 + 4 + 2
	dst = kbin.AppendInt32(dst, int32(header+len(payload)))
	dst = kbin.AppendInt16(kbin.AppendInt16(dst, int16(key)), 0)
	dst = kbin.AppendNullableString(kbin.AppendInt32(dst, 0), nil)
	return append(dst, payload...)
}

// firstReadBytes is the most that is allocated for a frame before any of it has arrived.
const firstReadBytes = 2 << 20

// readFrame reads size bytes, into buf if it has room. A large buffer grows as the bytes arrive,
// so a wrong size costs little memory.
func readFrame(r io.Reader, buf []byte, size int) ([]byte, error) {
	for buf = buf[:0]; len(buf) < size; {
		have := len(buf)
		want := min(size, max(firstReadBytes, 2*have, cap(buf)))
		buf = slices.Grow(buf, want-have)[:want]
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			return nil, err
		}
	}
	return buf, nil
}

// IsHangUp reports whether err is the ordinary end of a connection.
func IsHangUp(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	return network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled)
}
