package wiring_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// An observer is told of each update that a broker has applied, before its metadata shows it.
type observer struct {
	id      brokerkit.BrokerID
	applied func(context.Context, brokerkit.BrokerID, brokerkit.Update)
}

func (o observer) Applied(ctx context.Context, update brokerkit.Update) {
	if o.applied != nil {
		o.applied(ctx, o.id, update)
	}
}

// startForShareGroups returns three brokers that serve share groups. Their observers' function may be nil.
func startForShareGroups(t *testing.T, applied func(context.Context, brokerkit.BrokerID, brokerkit.Update)) cluster {
	store, network, c := local.New(), new(wiring.Network), cluster{}
	settings := wiring.ClusterSettings(map[string]string{
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1",
	})
	for id := range brokerkit.BrokerID(3) {
		addr := fmt.Sprint("broker-", id)
		link, err := network.Attach(addr)
		require.NoError(t, err)
		node, err := controller.New(controller.Config{ID: id, Addr: addr, Store: store, Settings: settings, Transport: link.ControllerTransport()})
		require.NoError(t, err)
		replicas, err := replica.Open(replica.Config{ID: id, Dir: "data", FS: vfs.NewMem(), Settings: settings, Controller: node, Transport: link.ReplicaTransport()})
		require.NoError(t, err)
		shares, err := wiring.NewShares(wiring.SharesConfig{ID: id, Node: node, Replicas: replicas, Settings: settings, Transport: link.SharesTransport()})
		require.NoError(t, err)
		groups, err := wiring.NewGroups(wiring.GroupsConfig{Node: node, Replicas: replicas, Settings: settings, Shares: shares})
		require.NoError(t, err)
		transactions, err := wiring.NewTransactions(wiring.TransactionsConfig{
			ID: id, Node: node, Replicas: replicas, Groups: groups, Settings: settings, Transport: link.TransactionsTransport(),
		})
		require.NoError(t, err)
		link.Serve(node, replicas)
		link.ServeTransactions(transactions)
		link.ServeShares(shares)
		c[id] = &parts{link, node, replicas, groups, transactions, shares, func() {
			require.NoError(t, errors.Join(node.Close(), transactions.Close(), groups.Close(), shares.Close(), replicas.Close(), link.Close()))
		}}
		t.Cleanup(c[id].close)
		require.NoError(t, node.Start(t.Context(), replicas, groups, transactions, shares, observer{id, applied}))
		require.NoError(t, node.Ready(t.Context()))
	}
	return c
}

func TestANewCoordinatorServesNoGroupUntilItsMetadataShowsThatItLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		elected, resume := make(chan brokerkit.BrokerID, 1), make(chan struct{})
		c := startForShareGroups(t, func(ctx context.Context, id brokerkit.BrokerID, update brokerkit.Update) {
			if !slices.ContainsFunc(update.Partitions, func(p brokerkit.PartitionState) bool {
				return p.Topic == wiring.OffsetsTopic && p.Leader == id && p.LeaderEpoch == 1
			}) {
				return
			}
			select {
			case elected <- id:
			default:
			}
			select {
			case <-resume:
			case <-ctx.Done():
			}
		})
		topicID := c.create(t, 1).ID
		first, groups := c.owner(t, 0)
		commit(t, groups, topicID)

		c[first].close()
		successor := c[<-elected].groups
		time.Sleep(time.Second)
		_, err := successor.Describe(t.Context(), "g")
		close(resume)
		require.ErrorIs(t, err, coordinator.ErrLoading, "its topics may be older than those that the group has stored")
		time.Sleep(time.Second)
		require.Len(t, offsets(t, successor), 1)
	})
}

func TestAShareGroupAtLatestMissesNoPartOfATransactionThatCommitsLater(t *testing.T) {
	for isolation, want := range map[string]int64{"read_committed": 0, "read_uncommitted": 1} {
		synctest.Test(t, func(t *testing.T) {
			c := startForShareGroups(t, nil)
			edits := []controller.Edit{{Name: "share.isolation.level", Value: isolation}}
			errs, err := c[0].node.AlterSettings(t.Context(), []controller.SettingsChange{{Group: "g", Edits: edits}}, controller.AdminOptions{})
			require.NoError(t, errors.Join(append(errs, err)...))
			tx := c.begin(t, "open")
			_, groups := c.owner(t, 0)
			_, err = groups.ShareHeartbeat(t.Context(), coordinator.ShareHeartbeatRequest{Group: "g", MemberID: "a", Topics: []string{"orders"}})
			require.NoError(t, err)
			time.Sleep(10 * time.Second)
			c.commit(t, tx)

			progress, err := groups.ShareOffsets(t.Context(), "g", nil)
			require.NoError(t, err)
			require.Len(t, progress, 3)
			for _, p := range progress {
				require.Equal(t, want, p.StartOffset, isolation)
			}
		})
	}
}
