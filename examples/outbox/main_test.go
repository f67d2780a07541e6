package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
)

func TestMain(m *testing.M) {
	if os.Getenv(dirEnv) != "" {
		main()
		return
	}
	m.Run()
}

func TestNoAcceptedEventIsLostToKill9(t *testing.T) {
	dir, r := t.TempDir(), &receiver{events: map[string]string{}}
	var accepted []string
	for life := range kills + 1 {
		acknowledged, err := r.runService(t.Context(), dir, life)
		require.NoError(t, err)
		accepted = append(accepted, acknowledged...)
	}
	require.Greater(t, len(accepted), 300, "several times what the outbox holds")
	require.Equal(t, kills/2, r.repeats, "only an event in flight is sent again")

	var arrived []string
	for offset := range len(r.events) {
		require.Contains(t, r.events, fmt.Sprint("/", offset))
		arrived = append(arrived, r.events[fmt.Sprint("/", offset)])
	}
	require.Subset(t, arrived, accepted)
}

func TestAnOutageFillsTheOutboxAndItsEndEmptiesIt(t *testing.T) {
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if !up.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	o, err := openOutbox(t.TempDir())
	require.NoError(t, err)
	defer o.log.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stopped := make(chan error, 1)
	go func() { stopped <- o.forward(ctx, server.URL) }()

	for n := 0; err == nil && n < 1000; n++ {
		_, err = o.log.Append(log.Record{Value: []byte("order")})
	}
	require.ErrorIs(t, err, log.ErrFull)
	require.Zero(t, o.log.StartOffset())
	up.Store(true)
	require.NoError(t, o.accept(ctx, "order"))
	cancel()
	require.ErrorIs(t, <-stopped, context.Canceled)
}
