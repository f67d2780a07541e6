package replica

import "errors"

// ErrUnacknowledged comes with every error of [Pending.Wait] for a batch that has been written, and so
// may yet be committed. That tells an [ErrNotLeader] after an append from one that refused it.
var ErrUnacknowledged = errors.New("the batch was written, but not acknowledged")

// unacknowledged makes an error, which may be nil, match [ErrUnacknowledged] too.
func unacknowledged(err error) error {
	if err == nil {
		return nil
	}
	return unacknowledgedError{err}
}

type unacknowledgedError struct{ cause error }

func (e unacknowledgedError) Error() string        { return e.cause.Error() }
func (e unacknowledgedError) Unwrap() error        { return e.cause }
func (e unacknowledgedError) Is(target error) bool { return target == ErrUnacknowledged }
