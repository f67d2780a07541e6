// Package guard turns a panic in a user's code into an error. On a goroutine that the
// library started, the panic would otherwise end the host program.
package guard

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrPanic matches the errors that this package makes.
var ErrPanic = errors.New("panic")

// Recover must be deferred directly. It stops a panic, and sets *err to an error that holds the
// stack and names hook, the user's function that was called. It costs nothing when there is no panic.
func Recover(err *error, hook string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%w in %s: %v\n%s", ErrPanic, hook, cause, debug.Stack())
	}
}

// Call returns the error of a call to a hook, or its panic as one.
func Call(hook string, call func() error) (err error) {
	defer Recover(&err, hook)
	return call()
}
