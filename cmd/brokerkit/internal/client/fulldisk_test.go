package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
)

func TestAStalledProduceNamesTheFullDisks(t *testing.T) {
	for want, replicas := range map[string][]brokerkit.BrokerID{
		"the disk is full on broker 2":       {2},
		"the disk is full on brokers [2], a": {1, 2},
	} {
		t.Run(want, func(t *testing.T) {
			s, c := start(t, 3)
			c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{replicas}})
			c.Disk(2).SetCapacity(c.Disk(2).Used())
			for changed := c.Broker(1).Controller().Changed(); ; changed = c.Broker(1).Controller().Changed() {
				if b, _ := c.Broker(1).Controller().Metadata().Broker(2); b.DiskFull {
					break
				}
				<-changed
			}
			r := s.feed("a\n", "produce t --timeout 1s")
			require.Contains(t, r.Stderr, want)
			require.Contains(t, r.Stderr, "0 of 1 record sent had been acknowledged")
		})
	}
}

func TestConsumePrintsWhatALeaderKnowsToBeCommittedAndSaysSo(t *testing.T) {
	s, c := start(t, 2)
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1, 2}}})
	c.Seed("t", broker.Record{Value: []byte("a")}, broker.Record{Value: []byte("b")})
	c.Disk(2).SetCapacity(c.Disk(2).Used())
	client := c.Client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite(), kgo.ProducerBatchCompression(kgo.NoCompression()))
	require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: make([]byte, 500<<10)}).FirstErr())
	c.Stop(2)
	c.Restart(1)
	c.Restart(2)
	require.EqualValues(t, 1, c.WaitLeader("t", 0))

	r := s.run("consume t")
	require.Equal(t, "a\nb\n", r.Stdout)
	require.Contains(t, r.Stderr, "it was read up to offset 2, and its leader cannot tell whether more is committed")
	require.NotZero(t, r.Code)
	require.Equal(t, "a\n", s.ok("consume t --count 1"))
}
