package server

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/zerocopy"
)

const (
	// outputBufferSize is how much is gathered before a write.
	outputBufferSize = 64 << 10
	// keptOutputBytes is the largest buffer that is kept for the next response.
	keptOutputBytes = 8 << 10
)

// output gathers a connection's responses.
type output struct {
	conn   net.Conn
	server *Server
	buf    []byte
	// memory covers buf. It is taken over from the requests that buf answers.
	memory membudget.Claim
	// A response that has file regions in it is built in body and sent as frame,
	// while buf holds no other.
	body, frame zerocopy.Message
	// usage is that of the request being answered, or nil.
	usage *usage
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

// noTags is the count of tagged fields that ends a structure with none.
const noTags = 0

// setSize completes the header at the start of frame. total counts the size field too.
func setSize(frame []byte, total int64) error {
	if total-4 > math.MaxInt32 {
		return fmt.Errorf("a response of %d bytes is too large for a frame", total)
	}
	binary.BigEndian.PutUint32(frame, uint32(total-4))
	return nil
}

// add appends a response to the buffer. It is sent at the next flush.
func (o *output) add(correlationID int32, resp kmsg.Response) error {
	if u := o.usage; u != nil {
		u.setThrottle(resp)
		u.startWork() // for the encoding
	}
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

// full reports whether the buffer should be flushed before more is added.
func (o *output) full() bool { return len(o.buf) >= outputBufferSize || o.memory.IsOverLimit() }

// flush writes the buffer, in pieces so that the memory budget sees a slow client make progress.
func (o *output) flush() error {
	if len(o.buf) == 0 {
		o.memory.ShrinkTo(0)
		return nil
	}
	defer o.reset()
	o.memory.ShrinkTo(int64(cap(o.buf)))
	_ = o.conn.SetWriteDeadline(deadline(time.Now(), o.server.limits.ConnectionMaxIdle))
	for piece := range slices.Chunk(o.buf, membudget.MinProgressBytes) {
		if _, err := o.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// Write writes to the connection, and counts that as progress.
func (o *output) Write(p []byte) (int, error) {
	n, err := o.conn.Write(p)
	o.memory.Account().AddProgress(n)
	return n, err
}

// usesSendfile reports whether large regions leave without passing through memory.
func (o *output) usesSendfile() bool {
	_, isSocket := o.conn.(syscall.Conn)
	return isSocket && runtime.GOOS == "linux"
}

// bodySize counts what a response with file regions is made of.
type bodySize struct {
	regions int64
	// encoded counts the bytes outside the regions.
	encoded int64
	// short counts the bytes in regions that are too small for sendfile, and long those in the rest.
	short, long int64
}

func (b *bodySize) addRegion(bytes int64) {
	switch {
	case bytes >= zerocopy.MinSendfile:
		b.regions++
		b.long += bytes
	case bytes > 0:
		b.regions++
		b.short += bytes
	}
}

// cost returns the memory that sending a body holds.
func (o *output) cost(b bodySize) int64 {
	// A message copies up to copiedInPlace bytes without a buffer, and any more through one.
	const copiedInPlace = 4000
	const copyBuffer = 256 << 10
	// The encoded bytes may exist in several copies, and each region has some overhead.
	const copies = 3
	const regionCost = 256
	cost := copies*b.encoded + regionCost*b.regions
	copied := b.encoded + b.short
	if !o.usesSendfile() {
		copied += b.long
	}
	if b.regions > 0 && copied > copiedInPlace {
		cost += copyBuffer
	}
	return cost
}

// resetAndShrink is like reset, and also frees the capacity that a large body took.
func (o *output) resetAndShrink(b bodySize) {
	o.reset()
	if b.encoded > keptOutputBytes {
		o.body, o.frame = zerocopy.Message{}, zerocopy.Message{}
	}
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
	var to io.Writer = o
	if o.usesSendfile() {
		to = o.conn
	}
	sent, err := o.frame.Send(to)
	o.server.counters.sendfileBytes.Add(sent.Sendfile)
	o.server.counters.copiedBytes.Add(sent.Copied)
	return err
}

// reset forgets what was gathered and closes its regions.
func (o *output) reset() {
	o.body.Reset()
	o.frame.Reset()
	o.buf = o.buf[:0]
	if cap(o.buf) > keptOutputBytes {
		o.buf = nil
	}
	o.memory.ShrinkTo(0)
}
