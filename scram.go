package brokerkit

import (
	"fmt"
	"log/slog"
)

// SCRAMCredential is what a cluster stores of one user's password, for one mechanism (RFC 5802).
// It is enough to verify a login, but not to log in.
type SCRAMCredential struct {
	User string
	// Mechanism is SCRAM-SHA-256 or SCRAM-SHA-512.
	Mechanism string
	// Iterations is from 4,096 to 16,384.
	Iterations                 int
	Salt, StoredKey, ServerKey []byte
}

// Format prints the user and the mechanism, and never the keys.
func (c SCRAMCredential) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "%q with %s", c.User, c.Mechanism)
}

// LogValue logs what Format prints.
func (c SCRAMCredential) LogValue() slog.Value { return slog.StringValue(fmt.Sprint(c)) }
