package log_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestASmallLogIsCompactedWithNoOtherOption(t *testing.T) {
	for name, compact := range map[string]func(*testing.T, *log.Log){
		"by Clean":  func(t *testing.T, l *log.Log) { require.NoError(t, l.Clean(t.Context())) },
		"by itself": func(*testing.T, *log.Log) { time.Sleep(time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := open(t, dir, log.Options{FS: disk, Compact: true})
				for round := range int64(3) {
					for range 1000 {
						put(t, l, "state=snapshot")
					}
					compact(t, l)
					require.Equal(t, []int64{1000*round + 999}, offsetsOf(readAll(t, l)))
				}
				require.Len(t, filesWith(t, disk, ".log"), 2)
			})
		})
	}
}

func TestAPoolCompactsAsManyLogsAtOnceAsItIsToldTo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		pool, err := log.OpenPool("/data", log.PoolOptions{FS: disk})
		require.NoError(t, err)
		defer pool.Close()
		pool.SetCompactionWorkers(2)
		for _, name := range []string{"a", "b", "c"} {
			l, err := pool.Open(name, log.Options{Compact: true})
			require.NoError(t, err)
			put(t, l, "k=1", "k=2")
			require.NoError(t, l.Roll())
		}
		var compacting atomic.Int32
		resume := make(chan struct{})
		disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpOpen && strings.HasSuffix(call.Name, ".cleaned") {
				compacting.Add(1)
				<-resume
			}
			return nil
		})
		time.Sleep(20 * time.Second)
		require.EqualValues(t, 2, compacting.Load())
		close(resume)
		synctest.Wait()
		require.EqualValues(t, 3, compacting.Load())
	})
}
