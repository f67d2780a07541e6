package auth

import (
	"context"
	"fmt"
	"slices"
)

// Combine returns an [Authenticator] that offers the mechanisms of all those given. Each
// mechanism is served by the first to offer it.
func Combine(authenticators ...Authenticator) Authenticator {
	return combined(slices.Clone(authenticators))
}

type combined []Authenticator

func (c combined) Mechanisms() (all []string) {
	for _, a := range c {
		all = append(all, a.Mechanisms()...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (c combined) Begin(ctx context.Context, login Login) (Exchange, error) {
	for _, a := range c {
		if slices.Contains(a.Mechanisms(), login.Mechanism) {
			return a.Begin(ctx, login)
		}
	}
	return nil, fmt.Errorf("the mechanism %q is not offered", login.Mechanism)
}
