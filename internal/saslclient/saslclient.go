// Package saslclient runs the client's side of a SASL exchange, whatever carries its messages.
package saslclient

import (
	"context"

	"github.com/twmb/franz-go/pkg/sasl"
)

// Run logs in at addr. send delivers one message, and returns the server's reply or its refusal.
func Run(ctx context.Context, mechanism sasl.Mechanism, addr string, send func(message []byte) ([]byte, error)) error {
	session, message, err := mechanism.Authenticate(ctx, addr)
	for done := false; err == nil && (!done || len(message) > 0); {
		var reply []byte
		reply, err = send(message)
		if err != nil || done {
			break
		}
		done, message, err = session.Challenge(reply)
	}
	return err
}
