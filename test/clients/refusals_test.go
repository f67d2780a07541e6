package clients

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// A client that took the refusal for a passing fault would end with a timeout, or
// not at all, and never with the error that these cases require.
func TestWhatIsNotSupportedIsRefused(t *testing.T) {
	t.Parallel()
	addr := serve.Start(t, serve.Config{}).Addr

	t.Run("franz-go in a transaction", func(t *testing.T) {
		err := newFranz(t, addr, kgo.TransactionalID("payments")).BeginTransaction()
		require.ErrorIs(t, err, kerr.UnsupportedVersion)
	})
	t.Run("sarama in a transaction", func(t *testing.T) {
		config := sarama.NewConfig()
		config.Producer.Transaction.ID, config.Producer.Idempotent = "payments", true
		config.Producer.RequiredAcks, config.Net.MaxOpenRequests = sarama.WaitForAll, 1
		_, err := sarama.NewAsyncProducer([]string{addr}, config)
		require.ErrorIs(t, err, sarama.ErrTransactionalIDAuthorizationFailed)
	})
	t.Run("kcat in a transaction", func(t *testing.T) {
		cmd := exec.Command("kcat", "-b", addr, "-t", topic, "-P", "-X", "transactional.id=payments")
		cmd.Stdin = strings.NewReader("a\n")
		_, err := proc.Run(cmd)
		require.ErrorContains(t, err, "does not support transactions")
	})
	t.Run("Java in a transaction, and in a KIP-848 group", func(t *testing.T) {
		out := lines(kafka.Run(t, "testdata/Refused.java", addr))
		require.Len(t, out, 2)
		require.Contains(t, out[0], "does not support transactions")
		require.Contains(t, out[1], "The cluster does not support the new CONSUMER group protocol")
	})
}
