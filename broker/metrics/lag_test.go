package metrics_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestClientsCannotGrowAScrapeWithoutBound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const partitions, groups = 100, 101
		c := brokertest.Start(t, brokertest.Config{InMemory: true})
		c.CreateTopic(broker.Topic{Name: "t", Partitions: partitions})
		behind := c.Seed("t", make([]broker.Record, 3)...)[0].Partition
		offsets, admin := kadm.Offsets{}, kadm.NewClient(c.Client())
		for p := range int32(partitions) {
			offsets.AddOffset("t", p, 0, -1)
		}
		for g := range groups {
			require.NoError(t, admin.CommitAllOffsets(t.Context(), fmt.Sprint(strings.Repeat("é", 500), g), offsets))
		}

		_, body := get(c.Broker(1), "/metrics")
		require.Equal(t, 10_000, strings.Count(body, "\nbrokerkit_group_lag{"))
		require.Equal(t, groups, strings.Count(body, fmt.Sprintf(`partition="%d",topic="t"} 3`, behind)), "the greatest lags are kept, under distinct labels")
		require.True(t, strings.Contains(body, "\nbrokerkit_group_lag_omitted 100\n"))
		require.Less(t, len(body), 4<<20)
	})
}
