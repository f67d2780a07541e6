package fdlimit

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLogsGrowOnlyIntoWhatConnectionsLeave(t *testing.T) {
	const wanted = 16384
	for limit, want := range map[int][2]int{
		1024:    {512, 256},
		11_100:  {512, 10_076},
		20_000:  {3104, wanted},
		32_768:  {8192, wanted},
		1 << 20: {16384, wanted},
	} {
		logs := forLogs(limit, wanted)
		require.Equal(t, want, [2]int{logs, forConnections(limit, wanted, logs)}, limit)
	}
	require.Equal(t, 5000, forLogs(20_000, 0))
	require.Equal(t, 512, forLogs(0, 0))
}
