package zookeeper

import (
	"bytes"
	"net"
)

// A handshake begins with its length, the protocol's version and the last zxid that the client has seen.
const (
	lastZxidAt  = 8
	lastZxidEnd = 16
)

// zxidMaskingConn is a socket that zeroes the last seen zxid, ZooKeeper's transaction id, in the
// client's handshake.
//
// A server disconnects a client that has seen a later zxid than it has. After the ensemble is
// restored from a snapshot, every server would do so, for ever. The check exists so that a client
// never reads older data from a server that lags. A store does not need it: each read follows a
// sync, and each watch restarts with a resync.
type zxidMaskingConn struct {
	net.Conn
	handshakeSent bool
}

// Write is given one whole request at a time.
func (c *zxidMaskingConn) Write(p []byte) (int, error) {
	if !c.handshakeSent && len(p) >= lastZxidEnd {
		p = bytes.Clone(p)
		clear(p[lastZxidAt:lastZxidEnd])
	}
	c.handshakeSent = true
	return c.Conn.Write(p)
}
