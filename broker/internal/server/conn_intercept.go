package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Request is a client's request, as an interceptor sees it. Package broker documents it.
type Request struct {
	Body       kmsg.Request
	ClientID   string
	RemoteAddr net.Addr
	Principal  string
}

// Verdict is what an interceptor wants done. Package broker documents it.
type Verdict struct {
	Disconnect   bool
	Response     kmsg.Response
	Amend        func(kmsg.Response)
	LoseResponse bool
}

var errIntercepted = fmt.Errorf("an interceptor ended the connection: %w", net.ErrClosed)

// intercept shows a call to the interceptor and then, with any changes, to the authorizer. It
// reports whether the request is still to take effect.
func (c *conn) intercept(next *call) (proceed bool, err error) {
	if next.request == nil {
		return true, nil
	}
	var intercepted, authorized Verdict
	if key := kmsg.Key(next.api.key); c.server.Intercept != nil && key != kmsg.SASLAuthenticate {
		// A client that hangs up is noticed only afterwards, since this is the reader.
		intercepted = c.server.Intercept(c.connected, Request{next.request, next.clientID, c.RemoteAddr(), next.principal})
	}
	if intercepted.Disconnect {
		return false, errIntercepted
	}
	if intercepted.Response == nil {
		authorized = c.server.authorize(c.connected, next)
	}
	return intercepted.Response == nil && authorized.Response == nil, errors.Join(next.applyVerdict(authorized), next.applyVerdict(intercepted))
}

// applyVerdict replaces or wraps a call's serve, to carry out a verdict. A response that is to be
// amended or lost is first written to memory, since not every handler builds a kmsg.Response.
func (c *call) applyVerdict(v Verdict) error {
	if v.Response == nil && v.Amend == nil && !v.LoseResponse {
		return nil
	}
	blank := c.request.ResponseKind()
	serve := c.serve
	if v.Response != nil {
		if v.Response.Key() != blank.Key() {
			return fmt.Errorf("an interceptor answered %s with %s", kmsg.NameForKey(blank.Key()), kmsg.NameForKey(v.Response.Key()))
		}
		produce, isProduce := c.request.(*kmsg.ProduceRequest)
		noResponse := isProduce && produce.Acks == 0
		serve = func(_ *Server, _ context.Context, c *call, out *output) error {
			if noResponse {
				return nil
			}
			v.Response.SetVersion(blank.GetVersion())
			return out.add(c.correlationID, v.Response)
		}
	}
	c.serve = serve
	if v.Amend != nil || v.LoseResponse {
		c.serve = func(s *Server, ctx context.Context, c *call, out *output) error {
			recorded := &recordingConn{}
			scratch := &output{conn: recorded, server: s, memory: c.memory.Account().NewClaim()}
			if err := serve(s, ctx, c, scratch); err != nil {
				return err
			}
			if err := scratch.flush(); err != nil || v.LoseResponse {
				return errIntercepted
			}
			return amend(recorded.written.Bytes(), blank, v.Amend, out)
		}
	}
	return nil
}

// amend decodes a response's frame, which is empty if there is none, and sends it changed.
func amend(frame []byte, resp kmsg.Response, change func(kmsg.Response), out *output) error {
	if len(frame) == 0 {
		return nil
	}
	r := kbin.Reader{Src: frame[4:]}
	correlationID := r.Int32()
	if resp.Key() == kmsg.ApiVersions.Int16() {
		if own := out.server.apis[resp.Key()]; !own.supports(resp.GetVersion()) {
			resp.SetVersion(0)
		}
	} else if resp.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if err := resp.ReadFrom(r.Src); err != nil {
		return err
	}
	change(resp)
	return out.add(correlationID, resp)
}

// recordingConn is a connection that keeps what is written to it, and does nothing else.
type recordingConn struct {
	net.Conn
	written bytes.Buffer
}

func (c *recordingConn) Write(p []byte) (int, error)      { return c.written.Write(p) }
func (c *recordingConn) SetWriteDeadline(time.Time) error { return nil }
