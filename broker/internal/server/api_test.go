package server

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
)

func TestEachAPIHasItsOwnKeyAndSaysWhoMayUseIt(t *testing.T) {
	require.Len(t, apisByKey(), len(kafkaAPIs)+len(peerAPIs))
	for _, a := range apisByKey() {
		hasPermission := a.requestNeeds != nil || a.itemNeeds != nil
		require.Equal(t, hasPermission, a.access == checkedByDescriptor, a.name())
		if a.itemNeeds != nil {
			require.NotZero(t, a.items, a.name())
		}
		require.Equal(t, peer.IsKey(a.key), a.access == peersOnly, a.name())
	}
}
