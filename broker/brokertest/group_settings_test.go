package brokertest_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

func TestAGroupsSettingsReachEveryBrokerAndOutlastTheController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const group, start, limit = "work/ers", "share.auto.offset.reset", "share.delivery.count.limit"
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true})
		c.SetGroupSettings(group, map[string]string{start: "earliest", limit: "3"})
		first := c.WaitController()
		c.Crash(first)
		c.SetGroupSettings(group, map[string]string{limit: ""})
		c.Restart(first)
		c.WaitController()
		for id := range brokerkit.BrokerID(3) {
			require.Equal(t, map[string]string{start: "earliest"}, c.Broker(id+1).GroupSettings(group))
		}

		b := c.Broker(first)
		require.ErrorIs(t, b.SetGroupSettings(t.Context(), group, map[string]string{start: "", limit: "11"}), controller.ErrInvalidSetting)
		require.ErrorContains(t, b.SetGroupSettings(t.Context(), group, map[string]string{"share.auto.offset.rest": ""}), "did you mean "+start)
		require.ErrorIs(t, b.SetGroupSettings(t.Context(), "\xff", map[string]string{limit: "3"}), controller.ErrInvalidRequest)
		require.ErrorIs(t, b.SetGroupSettings(t.Context(), "", nil), controller.ErrInvalidRequest)
		require.Equal(t, map[string]string{start: "earliest"}, b.GroupSettings(group))
	})
}
