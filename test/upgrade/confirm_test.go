package upgrade

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
	"github.com/brokerkit/brokerkit/wiring"
)

// With the store dead, only the followers can confirm that a coordinator still leads.
func TestFollowersOfTheLastReleaseConfirmACoordinator(t *testing.T) {
	t.Parallel()
	store := backend.Etcd.Start(t, 1)[0]
	c := workload.Start(t, serve.LastRelease(t), backend.Etcd.URL(backend.NewRoot(), store.Addr), 3)
	admin, ctx := kadm.NewClient(c.Client()), workload.Patient(t)
	_, err := admin.CreateTopic(ctx, 1, -1, nil, "t")
	require.NoError(t, err)
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 5, -1)
	workload.Eventually(t, "the coordinator to hear of the topic", func(ctx context.Context) error { return admin.CommitAllOffsets(ctx, "g", offsets) })

	id := admin.FindGroupCoordinators(ctx, "g")["g"].NodeID
	c.Broker(id).Stop()
	c.Broker(id).Program = serve.Binary(t)
	c.Broker(id).Restart()
	c.Healthy()
	workload.Eventually(t, "the group to return to the upgraded broker", func(ctx context.Context) error {
		var preferred kadm.TopicsSet
		preferred.Add(wiring.OffsetsTopic, 0, 1, 2, 3, 4, 5)
		admin = kadm.NewClient(c.Client()) // one that remembers no coordinator
		if _, err := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, preferred); err != nil {
			return err
		}
		if found := admin.FindGroupCoordinators(ctx, "g")["g"]; found.Err != nil || found.NodeID != id {
			return fmt.Errorf("the coordinator is %+v", found)
		}
		return admin.CommitAllOffsets(ctx, "g", offsets)
	})

	store.Kill()
	for range 100 {
		fetched, err := admin.FetchOffsets(ctx, "g")
		require.NoError(t, err)
		require.EqualValues(t, 5, fetched["t"][0].At)
	}
}
