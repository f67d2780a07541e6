// Package restorewire carries the `brokerkit restore` commands over Kafka's protocol, which has
// no call for them. Each is JSON in a tagged field (KIP-482) of a request that otherwise asks
// for nothing, so it has that request's security, and Kafka would ignore it.
//
//	ListPartitionReassignments    an empty field   answered by a [controller.RestoreStatus]
//	AlterPartitionReassignments   a [Command]      answered by a list of [Adopted]
package restorewire

import (
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// tag is far above any of Kafka's.
const tag = 30000

// Command adopts topics or confirms the restore.
type Command struct {
	Adopt   []controller.TopicRef `json:"adopt,omitzero"`
	Confirm bool                  `json:"confirm,omitzero"`
}

// Adopted is the outcome for one topic of a [Command].
type Adopted struct {
	Name              string            `json:"name"`
	ID                brokerkit.TopicID `json:"id"`
	Partitions        int32             `json:"partitions"`
	ReplicationFactor int               `json:"replication_factor"`
	ErrorCode         int16             `json:"error_code,omitzero"`
	ErrorMessage      *string           `json:"error_message,omitzero"`
}

// Message is what the field can hold.
type Message interface {
	struct{} | controller.RestoreStatus | Command | []Adopted
}

// Put adds the field to tags, and returns its length.
func Put[M Message](tags *kmsg.Tags, message M) int {
	value, _ := json.Marshal(message) // every Message can be encoded
	tags.Set(tag, value)
	return len(value)
}

// Get returns the field of tags, if there is one.
func Get[M Message](tags *kmsg.Tags) (message M, found bool, err error) {
	tags.Each(func(key uint32, value []byte) {
		if key == tag {
			found = true
			err = json.Unmarshal(value, &message)
		}
	})
	return message, found, err
}

// Size returns the length of the field, or zero.
func Size(tags *kmsg.Tags) (size int) {
	tags.Each(func(key uint32, value []byte) {
		if key == tag {
			size = len(value)
		}
	})
	return size
}
