package server

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A call is one request on its way from the reader to the replier.
type call struct {
	caller
	api           api
	correlationID int32
	arrived       time.Time
	// Which of these are set depends on the API.
	request  kmsg.Request
	produced *production
	payload  []byte // of a peer's request
}

// caller is what is known of whoever sent a request.
type caller struct {
	clientID string
	host     string // its IP address
	// listener is the name of the one that it came by.
	listener  string
	principal string
	// trusted is set for the broker's own program and the cluster's own principals.
	trusted bool
}

// parse decodes a frame, without its size. Byte fields of the call alias it.
//
//	key i16 | version i16 | correlation id i32 | client id | tags, if flexible | body
func (s *Server) parse(frame []byte, from caller) (*call, error) {
	r := kbin.Reader{Src: frame}
	key, version := r.Int16(), r.Int16()
	c := &call{correlationID: r.Int32(), caller: from, arrived: time.Now()}
	if id := r.NullableString(); id != nil {
		c.clientID = *id
	}
	if !r.Ok() {
		return nil, errors.New("the request header is cut short")
	}
	var known bool
	if c.api, known = s.apis[key]; !known {
		return nil, fmt.Errorf("API key %d (%s) is not served", key, kmsg.NameForKey(key))
	}
	supported := c.api.min <= version && version <= c.api.max
	if !supported && key != kmsg.ApiVersions.Int16() {
		return nil, fmt.Errorf("%s is served at versions %d to %d, not %d", kmsg.NameForKey(key), c.api.min, c.api.max, version)
	}
	if isPeerKey(key) {
		c.payload = r.Src
		return c, nil
	}

	c.request = kmsg.RequestForKey(key)
	c.request.SetVersion(version)
	if !supported {
		return c, nil // the body's layout is unknown, and the answer does not depend on it
	}
	if c.request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() {
		return nil, errors.New("the request header's tags are cut short")
	}
	if err := c.request.ReadFrom(r.Src); err != nil {
		return nil, fmt.Errorf("%s version %d does not decode: %w", kmsg.NameForKey(key), version, err)
	}
	return c, nil
}

// trustedBytes is how much memory a frame gets on the word of its size field.
// Beyond that, memory follows the bytes that really arrive.
const trustedBytes = 2 << 20

// readFrame reads size bytes, into buf if it has room.
func readFrame(r io.Reader, buf []byte, size int) ([]byte, error) {
	for buf = buf[:0]; len(buf) < size; {
		have := len(buf)
		want := min(size, max(trustedBytes, 2*have, cap(buf)))
		buf = slices.Grow(buf, want-have)[:want]
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			return nil, err
		}
	}
	return buf, nil
}

// framePools recycles the frames of Produce requests, by the power of two that
// holds them.
var framePools [22]sync.Pool

// borrowFrame returns a buffer for a frame of that size, and the pool to put it back in.
func borrowFrame(size int) (*[]byte, *sync.Pool) {
	class := min(bits.Len(uint(size)), len(framePools)-1)
	pool := &framePools[class]
	if buf, ok := pool.Get().(*[]byte); ok {
		return buf, pool
	}
	return new(make([]byte, 1<<class)), pool
}
