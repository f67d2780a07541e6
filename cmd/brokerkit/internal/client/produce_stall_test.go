package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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
