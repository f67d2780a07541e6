package auth

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
)

// The mechanisms that this package implements.
const (
	// MechanismPlain sends the password itself, so it needs TLS.
	MechanismPlain       = "PLAIN"
	MechanismScramSHA256 = "SCRAM-SHA-256"
	MechanismScramSHA512 = "SCRAM-SHA-512"
)

// Credentials is what a client sent with SASL PLAIN.
type Credentials struct {
	Login
	Username, Password string
}

// Format prints the quoted user name, and never the password.
func (c Credentials) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "%q", c.Username) }

// LogValue logs the user name, and never the password.
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.Username) }

// Plain is an [Authenticator] for SASL PLAIN. A client for which it returns nil has the
// principal User:USERNAME.
type Plain func(ctx context.Context, c Credentials) error

// Mechanisms implements [Authenticator].
func (Plain) Mechanisms() []string { return []string{MechanismPlain} }

var errImpersonation = errors.New("the client asked to act as another user")

// Begin implements [Authenticator].
func (check Plain) Begin(ctx context.Context, login Login) (Exchange, error) {
	return func(message []byte) (Step, error) {
		fields := strings.Split(string(message), "\x00") // RFC 4616
		switch {
		case len(fields) != 3 || fields[1] == "" || fields[2] == "":
			return Step{}, errors.New("the message is not a user name and a password")
		case fields[0] != "" && fields[0] != fields[1]:
			return Step{}, errImpersonation
		}
		if err := check(ctx, Credentials{login, fields[1], fields[2]}); err != nil {
			return Step{}, err
		}
		return Step{Principal: "User:" + fields[1]}, nil
	}, nil
}
