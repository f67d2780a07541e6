package server

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPanicForOneItemReachesTheRequestAfterTheOthersEnd(t *testing.T) {
	var done atomic.Int32
	require.Panics(t, func() {
		inParallel(3*maxParallelItems, func(i int) {
			if i%2 == 0 {
				panic("bug")
			}
			done.Add(1)
		})
	})
	require.EqualValues(t, 3*maxParallelItems/2, done.Load())
}
