// Package quotawire converts between a [brokerkit.QuotaEntity] and the list of typed names that
// stands for it in Kafka's protocol.
package quotawire

import (
	"fmt"

	"github.com/brokerkit/brokerkit"
)

// The types of name.
const (
	User     = "user"
	ClientID = "client-id"
	IP       = "ip"
)

// A Part is one name of an entity. Name is nil for the default.
type Part struct {
	Type string
	Name *string
}

// Field returns the field of e that holds a type of name, or nil if the type is unknown.
func Field(e *brokerkit.QuotaEntity, nameType string) *string {
	switch nameType {
	case User:
		return &e.User
	case ClientID:
		return &e.ClientID
	case IP:
		return &e.IP
	}
	return nil
}

// ErrUnknownType returns the error for a type that has no [Field].
func ErrUnknownType(nameType string) error {
	return fmt.Errorf("quotas are for a %s, a %s or an %s, and not for %.64q", User, ClientID, IP, nameType)
}

// Parts returns the names of an entity.
func Parts(e brokerkit.QuotaEntity) (parts []Part) {
	for _, nameType := range []string{User, ClientID, IP} {
		switch name := Field(&e, nameType); *name {
		case "":
		case brokerkit.QuotaDefault:
			parts = append(parts, Part{Type: nameType})
		default:
			parts = append(parts, Part{nameType, name})
		}
	}
	return parts
}

// Entity is the inverse of [Parts].
func Entity(parts []Part) (e brokerkit.QuotaEntity, err error) {
	for _, part := range parts {
		switch field := Field(&e, part.Type); {
		case field == nil:
			return e, ErrUnknownType(part.Type)
		case *field != "":
			return e, fmt.Errorf("an entity has more than one %s", part.Type)
		case part.Name == nil:
			*field = brokerkit.QuotaDefault
		case *part.Name == "" || *part.Name == brokerkit.QuotaDefault:
			return e, fmt.Errorf("%q is not the name of a %s: for the default, give no name", *part.Name, part.Type)
		default:
			*field = *part.Name
		}
	}
	return e, nil
}
