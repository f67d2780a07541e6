package brokerkit

import "errors"

// ErrFormat means that a data directory, a store or a log is in a format that this
// release does not support, usually because a later one wrote it. It is left untouched.
var ErrFormat = errors.New("unsupported format")
