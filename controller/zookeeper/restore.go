package zookeeper

import (
	"context"
	"encoding/binary"
	"net"
	"sync/atomic"
)

// A request begins with its length, its number and its operation.
const (
	opAt         = 8
	opSetAuth    = 100
	opSetWatches = 101
)

// restoring is a socket on which the client will set its triggers again.
//
// The client asks for those to fire on any change since the last reply that it has had. It
// looks that up with no lock, while it already reads replies, so one that comes first would hide
// the changes before it. Replies are therefore held back until that request has been written.
type restoring struct {
	net.Conn
	hold    context.Context
	release context.CancelFunc
	greeted bool // the first write is the handshake, which has no operation
	// asked is set by the first request after the login. The client sends nothing else until it
	// has the replies to the handshake and the login, so those must pass.
	asked atomic.Bool
}

func newRestoring(ctx context.Context, socket net.Conn) *restoring {
	r := &restoring{Conn: socket}
	r.hold, r.release = context.WithTimeout(ctx, handshakeTimeout)
	return r
}

// Write is given one whole request at a time.
func (r *restoring) Write(p []byte) (int, error) {
	if r.greeted && len(p) >= opAt+4 {
		switch binary.BigEndian.Uint32(p[opAt:]) {
		case opSetAuth:
		case opSetWatches:
			r.release()
		default:
			r.asked.Store(true)
		}
	}
	r.greeted = true
	return r.Conn.Write(p)
}

func (r *restoring) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if n > 0 && r.asked.Load() {
		<-r.hold.Done()
	}
	return n, err
}

func (r *restoring) Close() error {
	r.release()
	return r.Conn.Close()
}
