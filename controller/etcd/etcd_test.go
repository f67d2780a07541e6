package etcd_test

import (
	"context"
	"crypto/tls"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller/etcd"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func TestATLSCallbackThatPanicsFailsOnlyTheHandshake(t *testing.T) {
	ca := testcert.New(t)
	server, err := tls.Listen("tcp", "127.0.0.1:0", ca.Config("127.0.0.1"))
	require.NoError(t, err)
	defer server.Close()
	ctx, cancel := context.WithCancel(t.Context())
	heard := make(chan error, 1)
	go func() {
		defer cancel()
		conn, err := server.Accept()
		if err == nil {
			_, err = io.ReadAll(conn)
			_ = conn.Close()
		}
		heard <- err
	}()

	config := ca.Config("client")
	config.VerifyConnection = func(tls.ConnectionState) error { panic("a mine") }
	_, err = etcd.Open(ctx, etcd.Config{Endpoints: []string{server.Addr().String()}, TLS: config})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorContains(t, <-heard, "bad certificate")
}
