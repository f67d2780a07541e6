package broker

import (
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

// Controller returns the broker's controller node, whether or not this broker is the controller now. Use
// it to read and watch the metadata, and to delete, grow, configure and reassign topics. It belongs to the
// broker, which starts and stops it.
func (b *Broker) Controller() *controller.Node { return b.node }

// Groups returns the broker's group coordinator, which belongs to the broker.
//
// Its Find, Commit and Offsets work on any broker, and the last two carry on through failovers until their
// context ends. List gives the groups that this broker coordinates. The other calls about a group work only
// on the broker that Find returns, unless they say otherwise.
//
// Between brokers, Commit and Offsets travel as Kafka's requests. So Commit then refuses a partition that does
// not exist and an offset that has Expires set, and Offsets leaves Committed and Expires zero.
func (b *Broker) Groups() *wiring.Groups { return b.groups.WithRouter(offsetRouter{b}) }
