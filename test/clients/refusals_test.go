package clients

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// A client that took the refusal for a passing fault would end with a timeout, or
// not at all, and never with this error.
func TestAKIP848GroupIsRefused(t *testing.T) {
	t.Parallel()
	out := kafka.Run(t, "testdata/Refused.java", serve.Start(t, serve.Config{}).Addr)
	require.Contains(t, out, "The cluster does not support the new CONSUMER group protocol")
}
