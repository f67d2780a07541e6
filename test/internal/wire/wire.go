// Package wire sends Kafka requests exactly as given: no version negotiation,
// no routing and no retries.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// ClientID is the client id in every request header.
const ClientID = "wire"

const (
	timeout      = time.Minute
	maxFrameSize = 256 << 20
)

// A Conn is one connection to a broker. It is not safe for concurrent use.
type Conn struct {
	net.Conn
	sent int32
}

// Dial connects to a broker.
func Dial(addr string) (*Conn, error) {
	c, err := net.DialTimeout("tcp", addr, timeout)
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: c}, nil
}

// Frame encodes req, at the version set in it, with its size and header.
func Frame(req kmsg.Request, correlationID int32) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(ClientID)).AppendRequest(nil, req, correlationID)
}

// Send writes req and returns its correlation id.
func (c *Conn) Send(req kmsg.Request) (int32, error) {
	c.sent++
	if err := c.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return 0, err
	}
	_, err := c.Write(Frame(req, c.sent))
	return c.sent, err
}

// Receive reads the next response, which must have the given correlation id,
// into resp at the version set in it. It returns the body that it decoded.
func (c *Conn) Receive(correlationID int32, resp kmsg.Response) ([]byte, error) {
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return nil, err
	}
	var head [8]byte
	if _, err := io.ReadFull(c, head[:]); err != nil {
		return nil, err
	}
	size, id := binary.BigEndian.Uint32(head[:]), int32(binary.BigEndian.Uint32(head[4:]))
	if size < 4 || size > maxFrameSize {
		return nil, fmt.Errorf("a response claims %d bytes", size)
	}
	if id != correlationID {
		return nil, fmt.Errorf("got the response to request %d, want %d", id, correlationID)
	}
	body := make([]byte, size-4)
	if _, err := io.ReadFull(c, body); err != nil {
		return nil, fmt.Errorf("a response was cut short: %s", err.Error())
	}
	if resp.IsFlexible() && kmsg.Key(resp.Key()) != kmsg.ApiVersions {
		if len(body) == 0 || body[0] != 0 {
			return nil, errors.New("the response header does not end in an empty list of tags")
		}
		body = body[1:]
	}
	return body, resp.ReadFrom(body)
}

// Do sends req and reads its response.
func (c *Conn) Do(req kmsg.Request) (kmsg.Response, error) {
	id, err := c.Send(req)
	if err != nil {
		return nil, err
	}
	resp := req.ResponseKind()
	_, err = c.Receive(id, resp)
	return resp, err
}

// Ping returns nil if the broker at addr answers Metadata and lists a broker.
func Ping(addr string) error {
	c, err := Dial(addr)
	if err != nil {
		return err
	}
	defer c.Close()
	resp, err := c.Do(&kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return err
	}
	if len(resp.(*kmsg.MetadataResponse).Brokers) == 0 {
		return fmt.Errorf("%s lists no broker", addr)
	}
	return nil
}
