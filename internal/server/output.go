package server

import (
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/zerocopy"
)

// outputBufferSize is how much is gathered before a write, and kept after one.
const outputBufferSize = 64 << 10

// output gathers a connection's responses.
type output struct {
	conn   net.Conn
	server *Server
	buf    []byte
	// A response that has file regions in it is built in body and sent as frame,
	// while buf holds no other.
	body, frame zerocopy.Message
}

// appendHeader begins a frame whose size is still to be filled in.
//
//	size i32 | correlation id i32 | tags, if flexible | body
func appendHeader(dst []byte, correlationID int32, flexible bool) []byte {
	dst = kbin.AppendInt32(kbin.AppendInt32(dst, 0), correlationID)
	if flexible {
		dst = append(dst, noTags)
	}
	return dst
}

const noTags = 0

// setSize completes the header at the start of frame. total counts the size field too.
func setSize(frame []byte, total int64) error {
	if total-4 > math.MaxInt32 {
		return fmt.Errorf("a response of %d bytes is too large for a frame", total)
	}
	binary.BigEndian.PutUint32(frame, uint32(total-4))
	return nil
}

func (o *output) add(correlationID int32, resp kmsg.Response) error {
	// A client must be able to read ApiVersions before it knows our versions.
	flexible := resp.IsFlexible() && resp.Key() != kmsg.ApiVersions.Int16()
	start := len(o.buf)
	buf := resp.AppendTo(appendHeader(o.buf, correlationID, flexible))
	if buf == nil {
		return fmt.Errorf("a %s response holds a string too long to encode", kmsg.NameForKey(resp.Key()))
	}
	if err := setSize(buf[start:], int64(len(buf)-start)); err != nil {
		return err
	}
	o.buf = buf
	return nil
}

func (o *output) full() bool { return len(o.buf) >= outputBufferSize }

func (o *output) flush() error {
	if len(o.buf) == 0 {
		return nil
	}
	defer o.reset()
	_ = o.conn.SetWriteDeadline(deadline(time.Now(), o.server.limits.ConnectionMaxIdle))
	_, err := o.conn.Write(o.buf)
	return err
}

// sendBody sends o.body as one response, and closes its regions.
func (o *output) sendBody(correlationID int32, flexible bool) error {
	defer o.reset()
	o.buf = appendHeader(o.buf, correlationID, flexible)
	if err := setSize(o.buf, int64(len(o.buf))+o.body.Len()); err != nil {
		return err
	}
	o.frame.AddBytes(o.buf)
	o.frame.AddMessage(&o.body)
	_ = o.conn.SetWriteDeadline(deadline(time.Now(), o.server.limits.ConnectionMaxIdle))
	sent, err := o.frame.Send(o.conn)
	o.server.counters.sendfileBytes.Add(sent.Sendfile)
	o.server.counters.copiedBytes.Add(sent.Copied)
	return err
}

// reset forgets what was gathered and closes its regions.
func (o *output) reset() {
	o.body.Reset()
	o.frame.Reset()
	if o.buf = o.buf[:0]; cap(o.buf) > 2*outputBufferSize {
		o.buf = nil
	}
}
