package controllercore

import (
	"github.com/brokerkit/brokerkit"
)

// UnregisterBroker leaves a dead broker that has no replicas out of placements and listings, until it
// registers again. Its record stays, so that its directory is still recognised then.
func (c *Core) UnregisterBroker(id brokerkit.BrokerID) error {
	if err := c.checkBalanceAllowed("unregistering a broker"); err != nil {
		return err
	}
	b := c.brokers[id]
	switch {
	case b == nil:
		return refusef(ErrInvalidRequest, "broker %d has never registered; the brokers are %v", id, sortedKeys(c.brokers))
	case b.liveness != dead:
		return refusef(ErrInvalidRequest, "broker %d is running: stop it first, or run `brokerkit brokers retire %d`", id, id)
	case b.Retirement != "":
		return refusef(ErrInvalidRequest, "broker %d is %s, so it is given no replicas already", id, b.Retirement)
	case c.brokerLoads[id].replicas > 0:
		return refusef(ErrInvalidRequest, "broker %d still has %d replicas: reassign them first, or run `brokerkit brokers retire %d`",
			id, c.brokerLoads[id].replicas, id)
	}
	if p := c.unreadablePartition(); p != nil {
		return refusef(ErrInvalidRequest, "broker %d may have a replica of %s, whose record cannot be read: repair %s first",
			id, p.name(), partitionKey(p.topic.name, p.index))
	}
	b.Unregistered = true
	c.dirty.brokers[id] = true
	c.log.Info("broker is unregistered", "id", id)
	return nil
}
