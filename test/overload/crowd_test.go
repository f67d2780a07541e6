//go:build linux

package overload

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// A crowd is many connections that do the same thing, again and again.
type crowd struct {
	name string
	size int
	// needed is how many times it must have had its effect.
	needed int64
	// jostled is set among other crowds, where being turned away counts as its effect too.
	jostled bool
	// narrow keeps the kernel from buffering megabytes for each connection.
	narrow bool
	// act uses a fresh connection, and reports the effect that it is meant to have. An error
	// fails the test.
	act func(c net.Conn, effect func()) error
}

// pause is between one connection of a crowd's member and its next.
const pause = time.Second

// start returns a check that passes once the crowd has had its effect.
func (c crowd) start(ctx context.Context, t *testing.T, running *sync.WaitGroup, addr string) func() error {
	var effects atomic.Int64
	var dialer net.Dialer
	if c.narrow {
		dialer.Control = narrow
	}
	for range c.size {
		running.Go(func() {
			for ctx.Err() == nil {
				if conn, err := dialer.DialContext(ctx, "tcp", addr); err == nil {
					_ = conn.(*net.TCPConn).SetLinger(0)
					stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
					if err := c.act(conn, func() { effects.Add(1) }); err != nil {
						t.Errorf("%s: %v", c.name, err)
					}
					if c.jostled {
						effects.Add(1)
					}
					stop()
					_ = conn.Close()
				}
				select {
				case <-time.After(pause):
				case <-ctx.Done():
				}
			}
		})
	}
	return func() error {
		if n := effects.Load(); n < c.needed && !t.Failed() {
			return fmt.Errorf("%s: had its effect %d times of %d", c.name, n, c.needed)
		}
		return nil
	}
}

func narrow(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_MAXSEG, 1400)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUF, 4096)
	})
}

// refused sends a frame that must close its connection unanswered.
func refused(name string, frame []byte) crowd {
	return crowd{name: name, size: 2, needed: 1, act: func(c net.Conn, effect func()) error {
		_, _ = c.Write(frame)
		if _, err := c.Read(make([]byte, 1)); err == nil {
			return fmt.Errorf("a request of %d bytes was answered", len(frame))
		}
		effect()
		return nil
	}}
}

// answered sends a request that must be answered in the end, though it may be evicted first.
// Unless check is nil, it is given each response.
func answered(name string, size int, req kmsg.Request, check func(kmsg.Response) error) crowd {
	frame := wire.Frame(req, 1)
	return crowd{name: name, size: size, needed: 1, act: func(c net.Conn, effect func()) error {
		if _, err := c.Write(frame); err != nil {
			return nil
		}
		resp := req.ResponseKind()
		if _, err := (&wire.Conn{Conn: c}).Receive(1, resp); err != nil {
			return nil
		}
		if effect(); check == nil {
			return nil
		}
		return check(resp)
	}}
}

// awaitClose waits for the broker to close a connection to which it has nothing to say.
func awaitClose(c net.Conn) { _, _ = io.Copy(io.Discard, c) }
