package controller

import (
	"context"
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// minPause and maxPause bound the backoff between retries.
	minPause = 5 * time.Millisecond
	maxPause = 500 * time.Millisecond
	// storeTimeout bounds one exchange with the store, however large.
	storeTimeout = time.Minute
)

// newBackoff returns the pauses between this package's retries.
func newBackoff() *syncx.Backoff { return &syncx.Backoff{Min: minPause, Max: maxPause} }

// retryBriefly retries do through a lost connection or session, as when the store fails over. It
// tries only a few times, since the cause may just as well be a wrong password.
func retryBriefly(ctx context.Context, do func() error) error {
	const tries = 5
	backoff := newBackoff()
	for try := 1; ; try++ {
		err := do()
		if err == nil || try == tries || isPermanent(err) || !backoff.Wait(ctx, nil) {
			return err
		}
	}
}

// isPermanent reports whether retrying a registration that failed with err is pointless.
func isPermanent(err error) bool {
	return errors.Is(err, ErrDuplicateID) || errors.Is(err, ErrWrongCluster) || errors.Is(err, brokerkit.ErrFormat) || errors.Is(err, ErrStoreClosed)
}
