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

// zxidHidden is a socket on which the client does not say what it has seen.
//
// A server hangs up on a client that has seen more than it has, and after a restore from a
// snapshot every server would, for good. That check is there so that reads never go back on a
// server that lags. A store does not need it: each read follows a sync, and each watch begins
// again with a resync.
type zxidHidden struct {
	net.Conn
	greeted bool
}

// Write is given one whole request at a time.
func (c *zxidHidden) Write(p []byte) (int, error) {
	if !c.greeted && len(p) >= lastZxidEnd {
		p = bytes.Clone(p)
		clear(p[lastZxidAt:lastZxidEnd])
	}
	c.greeted = true
	return c.Conn.Write(p)
}
