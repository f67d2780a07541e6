// Package importwire carries an import over Kafka's protocol, which has no call for one. It uses
// tagged fields (KIP-482), so it has the security of the requests that carry them.
//
//	AlterPartitionReassignments   a [Command], as JSON   answered by a [Reply]
//	Produce                       an empty field, and an [Append] in each partition, answered by a [Log]
package importwire

import (
	"encoding/binary"
	"encoding/json"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

const (
	// tag is far above any of Kafka's.
	tag = 30030
	// MaxCommandBytes bounds an encoded [Command].
	MaxCommandBytes = 256 << 10
)

// Command changes the state of imports. With no changes, it asks for every topic's.
type Command struct {
	Changes []brokerkit.ImportChange `json:"changes,omitzero"`
}

// Reply answers a [Command].
type Reply struct {
	// Outcomes has one for each change.
	Outcomes []Outcome `json:"outcomes,omitzero"`
	// States is by topic name.
	States map[string]*brokerkit.ImportState `json:"states,omitzero"`
}

// Outcome is Kafka's error code for one change, or zero.
type Outcome struct {
	Code    int16   `json:"code,omitzero"`
	Message *string `json:"message,omitzero"`
}

// Append makes a partition's records in a Produce the next part of an imported log. Its fields are
// those of replica.ImportRequest, each an i64 on the wire.
type Append struct{ Run, From, To, Start int64 }

// Log answers an [Append] with the fields of replica.Imported, each an i64 on the wire.
type Log struct{ Start, LastStable, End, LastEpoch int64 }

// Field returns the value of the field, if tags has it.
func Field(tags *kmsg.Tags) (value []byte, found bool) {
	tags.Each(func(key uint32, v []byte) {
		if key == tag {
			value, found = v, true
		}
	})
	return value, found
}

// Mark adds an empty field.
func Mark(tags *kmsg.Tags) { tags.Set(tag, []byte{}) }

// PutJSON adds the field, and returns its length.
func PutJSON[M Command | Reply](tags *kmsg.Tags, message M) int {
	value, _ := json.Marshal(message) // both can always be encoded
	tags.Set(tag, value)
	return len(value)
}

// Put adds the field.
func Put[M Append | Log](tags *kmsg.Tags, message M) {
	value, _ := binary.Append(nil, binary.BigEndian, message) // both have a fixed size
	tags.Set(tag, value)
}

// Get returns the field, if tags has it and it is whole.
func Get[M Append | Log](tags *kmsg.Tags) (message M, ok bool) {
	value, _ := Field(tags)
	_, err := binary.Decode(value, binary.BigEndian, &message)
	return message, err == nil
}
