package settings

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestDefaultLimitsOnAnAddressSpareLoopback(t *testing.T) {
	limits := ForConnections()
	remote := netip.MustParseAddr("192.0.2.1")
	require.Equal(t, 12288, limits.MaxFrom(remote))
	require.Equal(t, 200, limits.LoginRateFrom(remote))
	require.Equal(t, NoLimit, limits.MaxFrom(netip.IPv6Loopback()))
	require.Equal(t, NoLimit, limits.LoginRateFrom(netip.IPv6Loopback()))
}

func TestOverridesForAddressesAreChecked(t *testing.T) {
	for _, bad := range []string{"localhost:1", "192.0.2.1", "192.0.2.1:-1", ":1", "5", "192.0.2.1:1;192.0.2.2:1"} {
		require.ErrorContains(t, CheckBroker(map[string]string{"max.connections.per.ip.overrides": bad}), "a list of IP:COUNT", bad)
	}
}
