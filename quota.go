package brokerkit

import (
	"cmp"
	"fmt"
	"strings"
)

// QuotaKind is what a quota limits, under Kafka's name. Each broker enforces a quota by itself.
type QuotaKind string

// The kinds of quota. The last is for addresses, and the others for users and client ids.
const (
	// ProducerByteRate is the bytes of Produce requests a second.
	ProducerByteRate QuotaKind = "producer_byte_rate"
	// ConsumerByteRate is the bytes of batches a second that are fetched, by share groups too.
	ConsumerByteRate QuotaKind = "consumer_byte_rate"
	// RequestPercentage is the time spent working on requests, where 100 is one core.
	RequestPercentage QuotaKind = "request_percentage"
	// ControllerMutationRate is the partitions created and deleted a second.
	ControllerMutationRate QuotaKind = "controller_mutation_rate"
	// ConnectionCreationRate is the new connections a second.
	ConnectionCreationRate QuotaKind = "connection_creation_rate"
)

// Quotas holds the quotas of one [QuotaEntity].
type Quotas map[QuotaKind]float64

// QuotaDefault is the name in a [QuotaEntity] that stands for each one with no quota of its own.
const QuotaDefault = "<default>"

// QuotaEntity says whose quotas they are: a user's, a client id's, those of one user's client id,
// or an address's. The other fields are empty.
type QuotaEntity struct {
	// User is a principal without "User:".
	User     string `json:"user,omitempty"`
	ClientID string `json:"client_id,omitempty"`
	IP       string `json:"ip,omitempty"`
}

// Compare orders entities by address, then by user, then by client id.
func (e QuotaEntity) Compare(other QuotaEntity) int {
	return cmp.Or(cmp.Compare(e.IP, other.IP), cmp.Compare(e.User, other.User), cmp.Compare(e.ClientID, other.ClientID))
}

// String returns a description such as: user "alice" with the default client id.
func (e QuotaEntity) String() string {
	var parts []string
	for _, part := range [][2]string{{"user", e.User}, {"client id", e.ClientID}, {"address", e.IP}} {
		switch what, name := part[0], part[1]; name {
		case "":
		case QuotaDefault:
			parts = append(parts, "the default "+what)
		default:
			parts = append(parts, fmt.Sprintf("%s %q", what, name))
		}
	}
	return cmp.Or(strings.Join(parts, " with "), "nobody")
}
