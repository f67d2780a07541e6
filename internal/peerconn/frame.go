// Package peerconn has the framing of calls between brokers, and the client that makes them.
//
// A key names the part of the broker that a request is for, and this package does not look into that
// part's messages. A request's header is that of a Kafka request that is not flexible, so that it
// can share a port with those.
//
//	request    size i32 | key i16 | version i16 | correlation id i32 | null i16 | the part's message
//	response   size i32 | correlation id i32 | status i8 | the part's reply, or an error's text
//
// The version and the correlation id are zero.
package peerconn

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// Key says which part of a broker a request is for.
type Key int16

// The values of a response's status.
const (
	StatusOK     = 0
	StatusFailed = 1
)

// These count what lies between a frame's size and its message.
const (
	requestHeaderBytes  = 2 + 2 + 4 + 2
	responseHeaderBytes = 4 + 1
)

// ReadRequestHeader returns a request's key, and the size of the message that follows.
func ReadRequestHeader(r io.Reader) (key Key, size int, err error) {
	var head [4 + requestHeaderBytes]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, 0, err
	}
	const afterKey = "\x00\x00" + "\x00\x00\x00\x00" + "\xff\xff"
	frame := int(int32(binary.BigEndian.Uint32(head[:])))
	if frame < requestHeaderBytes || string(head[6:]) != afterKey {
		return 0, 0, fmt.Errorf("a request begins %q, which is not brokerkit's protocol", head[:])
	}
	return Key(binary.BigEndian.Uint16(head[4:])), frame - requestHeaderBytes, nil
}

// AppendResponseHeader appends what goes before a reply of that many bytes.
func AppendResponseHeader(dst []byte, status byte, size int64) ([]byte, error) {
	if size > math.MaxInt32-responseHeaderBytes {
		return nil, fmt.Errorf("a reply of %d bytes does not fit in a frame", size)
	}
	dst = kbin.AppendInt32(dst, int32(responseHeaderBytes+size))
	return append(kbin.AppendInt32(dst, 0), status), nil
}

func appendRequest(dst []byte, key Key, payload []byte) []byte {
	dst = kbin.AppendInt32(dst, int32(requestHeaderBytes+len(payload)))
	dst = kbin.AppendInt16(kbin.AppendInt16(dst, int16(key)), 0)
	dst = kbin.AppendNullableString(kbin.AppendInt32(dst, 0), nil)
	return append(dst, payload...)
}

// firstReadBytes is the most that is allocated for a frame before any of it has arrived.
const firstReadBytes = 2 << 20

// ReadBytes reads size bytes, into buf if it has room. A large buffer grows as the bytes arrive,
// so a wrong size costs little memory.
func ReadBytes(r io.Reader, buf []byte, size int) ([]byte, error) {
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

// WithoutCloseNotify returns a connection that closes without TLS's close_notify alert, whose write
// could block on a peer that does not read.
func WithoutCloseNotify(c *tls.Conn) net.Conn { return noCloseNotifyConn{c} }

type noCloseNotifyConn struct{ *tls.Conn }

func (c noCloseNotifyConn) Close() error { return c.NetConn().Close() }
