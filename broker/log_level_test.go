package broker_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
)

func TestAnAdministratorChangesTheLevelOfTheLog(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	defer file.Close()
	logger := slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelError}))
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Logger: logger})
	require.NoError(t, err)
	defer b.Close()
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	setLevel := func(level string) error {
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		req.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeBrokerLogger, ResourceName: "0",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "root", Value: &level}},
		}}
		resp, err := req.RequestWith(t.Context(), client)
		require.NoError(t, err)
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	logOfCreating := func(topic string) string {
		require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: topic}))
		text, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(text)
	}

	require.ErrorIs(t, setLevel("LOUD"), kerr.InvalidConfig)
	require.NotContains(t, logOfCreating("before"), "before")
	require.NoError(t, setLevel("INFO"))
	require.Contains(t, logOfCreating("during"), "during")
	require.NoError(t, setLevel("OFF"))
	require.NotContains(t, logOfCreating("afterwards"), "afterwards")
}
