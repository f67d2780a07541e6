// Package balancewire carries `brokerkit brokers` and `brokerkit rebalance` over Kafka's protocol,
// which has no call for them. Each is JSON in a tagged field (KIP-482) of a request that otherwise
// asks for nothing, so it has that request's security, and Kafka would ignore it.
//
//	ListPartitionReassignments    a [Query]     answered by an [Answer]
//	AlterPartitionReassignments   a [Command]   answered by an empty [Answer]
package balancewire

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// tag is far above any of Kafka's.
const tag = 30040

// Query asks for the status, or else for a rebalance's plan.
type Query struct {
	Plan bool `json:"plan,omitzero"`
}

// Answer has what a [Query] asked for.
type Answer struct {
	Status controller.BalanceStatus `json:"status,omitzero"`
	Plan   controller.RebalancePlan `json:"plan,omitzero"`
}

// Action is what a [Command] begins or cancels.
type Action string

// The actions.
const (
	Retire           Action = "retire"
	CancelRetirement Action = "cancel_retirement"
	Rebalance        Action = "rebalance"
	CancelRebalance  Action = "cancel_rebalance"
)

// Command is answered once the controller has taken it on.
type Command struct {
	Action     Action             `json:"action"`
	Broker     brokerkit.BrokerID `json:"broker,omitzero"`
	AcceptLoss bool               `json:"accept_loss,omitzero"`
	Throttle   int64              `json:"throttle,omitzero"`
}

// Message is what the field can hold.
type Message interface{ Query | Answer | Command }

// Put adds the field to tags, and returns its length.
func Put[M Message](tags *kmsg.Tags, message M) int {
	value, _ := json.Marshal(message) // every Message can be encoded
	tags.Set(tag, value)
	return len(value)
}

// Field returns the field of tags, or nil.
func Field(tags *kmsg.Tags) (field []byte) {
	tags.Each(func(key uint32, value []byte) {
		if key == tag {
			field = value
		}
	})
	return field
}

// Decode parses a field.
func Decode[M Message](field []byte) (message M, err error) {
	err = json.Unmarshal(field, &message)
	return message, err
}
