package controllercore

import "github.com/brokerkit/brokerkit"

// ProducerIDBlock is how many producer ids a broker is given at a time.
const ProducerIDBlock = 1000

type producerIDDoc struct {
	Version int                `json:"version"`
	Broker  brokerkit.BrokerID `json:"broker"`
	Start   int64              `json:"block_start,string"`
	End     int64              `json:"block_end,string"` // inclusive
}

// AllocateProducerIDs returns the first of [ProducerIDBlock] ids that nobody else will be given.
func (c *Core) AllocateProducerIDs(to brokerkit.BrokerID) int64 {
	first := c.nextProducerID
	c.nextProducerID += ProducerIDBlock
	c.dirty.producerIDs = &producerIDDoc{Version: 1, Broker: to, Start: first, End: c.nextProducerID - 1}
	return first
}
