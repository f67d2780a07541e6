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

// watchRestoringConn is a socket that works round a race in the client as it reconnects.
//
// The client restores its triggers with a SetWatches request, which asks the server to fire those
// whose znodes have changed since the zxid of the client's last reply. But the client is already
// reading replies when it looks that zxid up, with no lock. A reply that arrived first would
// advance the zxid, and the changes made while it was disconnected would never fire. So this socket
// holds replies back until SetWatches has been written.
type watchRestoringConn struct {
	net.Conn
	hold          context.Context // replies are held back until it ends
	release       context.CancelFunc
	handshakeSent bool // the first write is the handshake, which has no operation
	// requestSent is set by the first request after the login. The client sends nothing else until it
	// has the replies to the handshake and the login, so those must pass.
	requestSent atomic.Bool
}

func newWatchRestoringConn(ctx context.Context, socket net.Conn) *watchRestoringConn {
	r := &watchRestoringConn{Conn: socket}
	r.hold, r.release = context.WithTimeout(ctx, handshakeTimeout)
	return r
}

// Write is given one whole request at a time.
func (r *watchRestoringConn) Write(p []byte) (int, error) {
	if r.handshakeSent && len(p) >= opAt+4 {
		switch binary.BigEndian.Uint32(p[opAt:]) {
		case opSetAuth:
		case opSetWatches:
			r.release()
		default:
			r.requestSent.Store(true)
		}
	}
	r.handshakeSent = true
	return r.Conn.Write(p)
}

func (r *watchRestoringConn) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if n > 0 && r.requestSent.Load() {
		<-r.hold.Done()
	}
	return n, err
}

func (r *watchRestoringConn) Close() error {
	r.release()
	return r.Conn.Close()
}
