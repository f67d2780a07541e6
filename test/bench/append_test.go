package bench

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tidwall "github.com/tidwall/wal"

	"github.com/brokerkit/brokerkit/log"
)

// A durableLog is a log whose appends are on disk when they return.
type durableLog struct {
	append func(value []byte) error
	count  func() (uint64, error)
	close  func() error
}

func openOurs(dir string) (durableLog, error) {
	l, err := log.Open(dir, log.Options{})
	return durableLog{
		append: func(value []byte) error {
			_, err := l.Append(log.Record{Value: value})
			return err
		},
		count: func() (uint64, error) { return uint64(l.SyncedOffset()), nil },
		close: l.Close,
	}, err
}

// inOrder numbers appends for a log that needs each index to follow the last.
func inOrder(write func(index uint64, value []byte) error) func([]byte) error {
	var mu sync.Mutex
	var index uint64
	return func(value []byte) error {
		mu.Lock()
		defer mu.Unlock()
		index++
		return write(index, value)
	}
}

func openTidwall(dir string) (durableLog, error) {
	l, err := tidwall.Open(dir, nil)
	return durableLog{inOrder(l.Write), l.LastIndex, l.Close}, err
}

func openRaftWAL(dir string) (durableLog, error) {
	l, err := raftwal.Open(dir, raftwal.WithLogger(hclog.NewNullLogger()))
	write := func(index uint64, value []byte) error { return l.StoreLog(&raft.Log{Index: index, Data: value}) }
	return durableLog{inOrder(write), l.LastIndex, l.Close}, err
}

// appending has some goroutines append to a new log for half a second.
func appending(open func(dir string) (durableLog, error), goroutines, size int) contender {
	return func(b *testing.B) (float64, time.Duration) {
		l, err := open(b.TempDir())
		require.NoError(b, err)
		value := make([]byte, size)
		var appended atomic.Uint64
		var stop atomic.Bool
		var running sync.WaitGroup
		began := time.Now()
		time.AfterFunc(500*time.Millisecond, func() { stop.Store(true) })
		for range goroutines {
			running.Go(func() {
				for !stop.Load() {
					if err := l.append(value); err != nil {
						assert.NoError(b, err)
						return
					}
					appended.Add(1)
				}
			})
		}
		running.Wait()
		elapsed := time.Since(began)
		stored, err := l.count()
		require.NoError(b, err)
		require.Equal(b, appended.Load(), stored)
		require.NoError(b, l.close())
		return float64(stored), elapsed
	}
}

func BenchmarkDurableAppends(b *testing.B) {
	for _, goroutines := range []int{64, 1} {
		for _, size := range []int{100, 1024} {
			b.Run(fmt.Sprintf("goroutines=%d/bytes=%d", goroutines, size), func(b *testing.B) {
				rates := race(b, "appends/s", map[string]contender{
					"brokerkit": appending(openOurs, goroutines, size),
					"tidwall":   appending(openTidwall, goroutines, size),
					"raft-wal":  appending(openRaftWAL, goroutines, size),
				})
				b.ReportMetric(rates["brokerkit"]/max(rates["tidwall"], rates["raft-wal"]), "x-best-peer")
			})
		}
	}
}
