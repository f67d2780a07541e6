package embedded

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// natsWindow is how many messages may be unacknowledged, or fetched ahead.
const natsWindow = 4000

// jetStream is an embedded NATS server with one stream in files, which by default it syncs
// every two minutes. It is reached through memory, by asynchronous publishes and by an
// ordered consumer, which sends no acknowledgements.
func jetStream(b *testing.B, dir string) pipeline {
	s, err := server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true})
	require.NoError(b, err)
	s.Start()
	require.True(b, s.ReadyForConnections(time.Minute))
	connect := func() jetstream.JetStream {
		conn, err := nats.Connect("", nats.InProcessServer(s), nats.NoReconnect())
		require.NoError(b, err)
		js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(natsWindow))
		require.NoError(b, err)
		return js
	}
	in, out := connect(), connect()
	_, err = in.CreateStream(b.Context(), jetstream.StreamConfig{Name: topic, Storage: jetstream.FileStorage})
	require.NoError(b, err)
	consumer, err := out.OrderedConsumer(b.Context(), topic, jetstream.OrderedConsumerConfig{})
	require.NoError(b, err)

	return pipeline{
		produce: func(ctx context.Context, l load) error {
			// A publish that fails shows as a record that does not arrive.
			for i := range l.count() {
				if _, err := in.PublishAsync(topic, l.value(i), jetstream.WithStallWait(time.Minute)); err != nil {
					return err
				}
			}
			select {
			case <-in.PublishAsyncComplete():
			case <-ctx.Done():
			}
			return ctx.Err()
		},
		consume: func(ctx context.Context, take func([]byte) bool) error {
			ended, more := make(chan struct{}), true
			consuming, err := consumer.Consume(func(m jetstream.Msg) {
				if more {
					if more = take(m.Data()); !more {
						close(ended)
					}
				}
			}, jetstream.PullMaxMessages(natsWindow))
			if err != nil {
				return err
			}
			defer consuming.Stop()
			select {
			case <-ended:
			case <-ctx.Done():
			}
			return ctx.Err()
		},
		close: func() {
			in.Conn().Close()
			out.Conn().Close()
			s.Shutdown()
			s.WaitForShutdown()
		},
	}
}
