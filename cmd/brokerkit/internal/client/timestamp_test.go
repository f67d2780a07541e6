package client_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func stamped(timestamp int64) string { return fmt.Sprintf(`{"value":"v","timestamp":%d}`, timestamp) }

func TestATimestampIsStoredAsGivenOrRefused(t *testing.T) {
	sh, _ := start(t, 1)
	sh.ok("topics create t --set retention.ms=-1 --set message.timestamp.after.max.ms=9223372036854775807")
	for timestamp, words := range map[int64]string{
		1767225600000000:    "looks like microseconds",
		1767225600000000000: "looks like nanoseconds",
		9223372036855:       "lies outside the years 1678 to 2262",
		-9223372036855:      "lies outside the years 1678 to 2262",
	} {
		sh.feed(stamped(timestamp), "produce t --format json").Fails(t, cli.Usage, fmt.Sprintf("input:1: the timestamp %d %s", timestamp, words))
	}
	require.Empty(t, sh.ok("consume t"))
	for _, timestamp := range []int64{0, 1767225600001, -2, -86400001, 9223372036854, -9223372036854} {
		sh.feed(stamped(timestamp), "produce t --format json").OK(t)
		require.Contains(t, sh.ok("consume t --json --from -1"), fmt.Sprintf(`"timestamp":%d,`, timestamp))
	}
}

func TestConsumePrintsATimestampThatAnotherProducerGaveInMicroseconds(t *testing.T) {
	sh, c := start(t, 1)
	sh.ok("topics create t --set retention.ms=-1 --set message.timestamp.after.max.ms=9223372036854775807")
	for _, timestamp := range []int64{1767225600000001, -1767225600000001} {
		c.Seed("t", broker.Record{Time: time.UnixMilli(timestamp)})
		require.Contains(t, sh.ok("consume t --json --from -1"), fmt.Sprintf(`"timestamp":%d,`, timestamp))
	}
}
