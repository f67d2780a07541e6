package main

import (
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
)

func (r *jsonRecorder) runImportCommands() {
	t := r.t
	start := func() *broker.Broker {
		b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, b.Close()) })
		return b
	}
	source, target := start(), start()
	require.NoError(t, source.CreateTopic(t.Context(), broker.Topic{Name: "t", Settings: map[string]string{"preallocate": "true"}}))
	r.flags = []string{"-b", target.Addr()}
	r.run("", "import --from", source.Addr())
	r.run("", "import --release t")
}
