package log_test

import (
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
