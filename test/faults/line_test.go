package faults

import (
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// requestTimeout is short, so that many requests are abandoned and take effect late.
const requestTimeout = 700 * time.Millisecond

// line is a connection to one broker, opened as needed. Unlike a client, it goes on
// asking a broker that the metadata has deposed, and tries nothing twice.
type line struct {
	node *node
	conn *wire.Conn
}

func ask[R kmsg.Response](l *line, req kmsg.Request) (resp R, err error) {
	if l.conn == nil {
		conn, err := net.DialTimeout("tcp", l.node.addr(), requestTimeout)
		if err != nil {
			return resp, err
		}
		l.conn = &wire.Conn{Conn: conn}
	}
	conn := l.conn
	timer := time.AfterFunc(requestTimeout, func() { conn.Close() })
	answer, err := conn.Do(req)
	if !timer.Stop() || err != nil {
		l.close()
	}
	if err != nil {
		return resp, err
	}
	return answer.(R), nil
}

func (l *line) close() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}

// turn moves the line to the next broker.
func (c *cluster) turn(l *line) {
	l.close()
	l.node = c.nodes[int(l.node.id)%len(c.nodes)]
}
