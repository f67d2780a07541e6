package lifecycle

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// BenchmarkStart runs from the start of a process with an empty directory, through the creation
// of a topic, to the acknowledgement of a synced record. Kafka has been formatted beforehand.
func BenchmarkStart(b *testing.B) {
	measure.Compare(b, "Start, one broker",
		measure.Contenders{measure.Ours: start(rival.Brokerkit), kafka: start(rival.Kafka)},
		measure.Metric{Unit: "ms to first record", Cost: true, Target: 50},
		measure.Metric{Unit: "MiB idle", Cost: true, Target: 10})
}

func start(product rival.Product) measure.Contender {
	return func(b *testing.B) measure.Sample {
		c := product(b, rival.Config{Synced: true, Unstarted: true})
		defer c.Close()
		// Without idempotence, since Kafka refuses the first request for a producer id.
		client := connect(b, c, kgo.DisableIdempotentWrite())
		defer client.Close()
		record := &kgo.Record{Topic: "t", Value: []byte("first")}
		took := timed(func() {
			c.Spawn(1)
			awaitPort(b, c)
			c.CreateTopic("t", 1, 1, nil)
			require.NoError(b, client.ProduceSync(patient(b), record).FirstErr())
		})
		requireStored(b, c, []*kgo.Record{record})
		time.Sleep(sized(2*time.Second, 0))
		return measure.Sample{"ms to first record": millis(took), "MiB idle": float64(c.Resident()) / mib}
	}
}

// awaitPort returns once a lone broker listens. Both products then hold requests until they can answer.
func awaitPort(b *testing.B, c *rival.Cluster) {
	require.NoError(b, c.Process(1).Await(func() error {
		conn, err := net.Dial("tcp", c.Addrs()[0])
		if err != nil {
			return err
		}
		return conn.Close()
	}))
}
