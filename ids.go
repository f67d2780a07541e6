package brokerkit

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strconv"
)

// BrokerID names a broker within its cluster. Zero is a valid id.
type BrokerID int32

// NoBroker means no broker. It is the leader of an offline partition.
const NoBroker BrokerID = -1

// TopicPartition names one partition of a topic.
type TopicPartition struct {
	Topic     string
	Partition int32
}

// String returns "topic-N", which is also the name of the partition's directory.
func (tp TopicPartition) String() string {
	return tp.Topic + "-" + strconv.Itoa(int(tp.Partition))
}

// Compare orders partitions by topic, then by number.
func (tp TopicPartition) Compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}

// TopicID tells a topic apart from every other that has had its name.
// The zero value names no topic.
type TopicID [16]byte

// NewTopicID returns a random id. As in Kafka, its text never begins with a
// dash, which a command line would take for a flag.
func NewTopicID() TopicID {
	for {
		var id TopicID
		_, _ = rand.Read(id[:]) // documented never to fail
		if id.String()[0] != '-' {
			return id
		}
	}
}

// String returns the id as Kafka prints it: 22 characters of unpadded base64url.
func (id TopicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// MarshalText returns the same text as [TopicID.String].
func (id TopicID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText parses the text that [TopicID.String] returns.
func (id *TopicID) UnmarshalText(text []byte) error {
	raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(id) {
		return fmt.Errorf("brokerkit: topic id %q is not 16 bytes in unpadded base64url", text)
	}
	*id = TopicID(raw)
	return nil
}
