package broker

import (
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

// Controller returns the broker's controller node, whether or not this broker is the controller now. Use
// it to read and watch the metadata, and to delete, grow, configure and reassign topics. It belongs to the
// broker, which starts and stops it.
func (b *Broker) Controller() *controller.Node { return b.node }

// Groups returns the coordinator of the consumer groups that this broker holds. Use it
// to find, list and describe them and to read their offsets. It belongs to the broker.
func (b *Broker) Groups() *wiring.Groups { return b.groups }
