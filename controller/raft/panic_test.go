package raft

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

// A mine panics if it is armed and is in the named hook.
type mine func(hook string)

type minedConn struct {
	net.Conn
	mine
}

func (c minedConn) Read(p []byte) (int, error) { c.mine("Read"); return c.Conn.Read(p) }

func (c minedConn) Write(p []byte) (int, error) { c.mine("Write"); return c.Conn.Write(p) }

func (c minedConn) Close() error { defer c.mine("Close"); return c.Conn.Close() }

type minedListener struct {
	net.Listener
	mine
}

func (l minedListener) Accept() (net.Conn, error) {
	l.mine("Accept")
	conn, err := l.Listener.Accept()
	return minedConn{conn, l.mine}, err
}

func (m mine) Write(line []byte) (int, error) { m("Logger"); return len(line), nil }

func TestVotersRecoverFromPanicsInTheirHooks(t *testing.T) {
	for _, mined := range []string{"Dial", "Accept", "Read", "Write", "Close", "VerifyConnection", "Logger"} {
		t.Run(mined, func(t *testing.T) {
			simulate(t, 2, func(t *testing.T, c *cluster) {
				var armed, blown atomic.Bool
				pass := mine(func(hook string) {
					if hook == mined && armed.Load() {
						blown.Store(true)
						panic("a mine in " + hook)
					}
				})
				ca := testcert.New(t)
				c.configure = func(cfg *Config) {
					dial := cfg.Dial
					cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
						pass("Dial")
						conn, err := dial(ctx, network, addr)
						return minedConn{conn, pass}, err
					}
					cfg.Listener = minedListener{c.network.listen(host(cfg.ID), voterAt(cfg.ID).Addr), pass}
					cfg.Logger = slog.New(slog.NewTextHandler(pass, nil))
					if mined == "VerifyConnection" {
						cfg.TLS = ca.Config(host(cfg.ID))
						cfg.TLS.VerifyConnection = func(tls.ConnectionState) error { pass(mined); return nil }
					}
				}
				c.start(1, 2)
				c.put(1, "/k", "before")
				armed.Store(true)
				c.stop(2)
				c.launch(2)
				time.Sleep(2 * time.Second)
				armed.Store(false)
				require.True(t, blown.Load())
				require.Equal(t, "before", c.get(2, "/k"))
			})
		})
	}
}
