package log

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

func callHook(hook func(), name string) (err error) {
	defer guard.Recover(&err, name)
	hook()
	return nil
}

func observeSync(observe func(SyncStats), took time.Duration) (err error) {
	defer guard.Recover(&err, "PoolOptions.ObserveSync")
	observe(SyncStats{Duration: took})
	return nil
}
