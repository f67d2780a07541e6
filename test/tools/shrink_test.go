package tools

import (
	"context"
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

const (
	clusterTool   = "org.apache.kafka.tools.ClusterTool"
	quorumCommand = "org.apache.kafka.tools.MetadataQuorumCommand"
)

// shrinkACluster takes one of three brokers out as Kafka's manual does, and brings it back.
func shrinkACluster(t *testing.T, tools *kafka.Tools) {
	c := workload.Start(t, "", backend.RaftURL(t, 3), 3)
	at := "--bootstrap-server=" + c.Broker(1).Addr
	first := c.Client().Broker(1)
	endpoints := func() string { return tools.Run(clusterTool, "list-endpoints", at, "--include-fenced-brokers") }
	awaitThird := func(up bool) {
		workload.Eventually(t, "broker 1's list of brokers", func(ctx context.Context) error {
			md, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, first)
			if err == nil && up != (len(md.Brokers) == 3) {
				return fmt.Errorf("it has %d", len(md.Brokers))
			}
			return err
		})
	}
	refused := func(why, main string, args ...string) {
		outcome := tools.Try(main, args...)
		require.NotEqual(t, "0", outcome.Status)
		require.Contains(t, outcome.Stdout+outcome.Stderr, why)
	}
	quorum := tools.Run(quorumCommand, at, "describe", "--status")
	removal := func(id int) []string {
		directory := regexp.MustCompile(fmt.Sprintf(`"id": %d, "directoryId": "(.{22})"`, id)).FindStringSubmatch(quorum)
		require.NotNil(t, directory, quorum)
		return []string{at, "remove-controller", fmt.Sprint("--controller-id=", id), "--controller-directory-id=" + directory[1]}
	}

	refused("broker 3 is running", clusterTool, "unregister", at, "--id", "3")
	c.Broker(3).Stop()
	awaitThird(false)
	require.Regexp(t, `(?m)^3 +127.0.0.1 .* fenced`, endpoints())

	refused("only 1 of the 2 other voters can be reached", quorumCommand, removal(2)...)
	require.Contains(t, tools.Run(quorumCommand, removal(3)...), "Removed")
	require.NotContains(t, tools.Run(quorumCommand, at, "describe", "--status"), `"id": 3`)

	require.Contains(t, tools.Run(clusterTool, "unregister", at, "--id", "3"), "no longer registered")
	require.NotRegexp(t, `(?m)^3 `, endpoints())

	c.Broker(3).Restart()
	awaitThird(true)
	require.Regexp(t, `(?m)^3 +127.0.0.1 .* unfenced`, endpoints())
	tools.Run(kafka.TopicCommand, at, "--create", "--topic", "back", "--replica-assignment", "3")
}
