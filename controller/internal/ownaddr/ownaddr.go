// Package ownaddr tells a store at which address the broker that opens a session listens, so that
// the store can find out whether it has died. The address travels in the call's context, and so
// passes through any store that wraps another.
package ownaddr

import "context"

type key struct{}

// With returns a context that carries addr.
func With(ctx context.Context, addr string) context.Context {
	return context.WithValue(ctx, key{}, addr)
}

// From returns the address that ctx carries, or "".
func From(ctx context.Context) string {
	addr, _ := ctx.Value(key{}).(string)
	return addr
}
