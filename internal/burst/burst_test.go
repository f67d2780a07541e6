package burst

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestABurstIsCutShortAndCountedAndHidesNoOtherKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := New(slog.New(slog.NewTextHandler(&out, nil)))
		for _, end := range []func(){func() { time.Sleep(window); synctest.Wait() }, l.Close} {
			out.Reset()
			for i := range 1000 {
				l.Log(slog.LevelInfo, "elected", "death", "partition", i)
			}
			l.Log(slog.LevelInfo, "elected", "request")
			synctest.Wait()
			end()
			require.Equal(t, maxLines, strings.Count(out.String(), "msg=elected reason=death partition="))
			require.Contains(t, out.String(), "reason=request")
			require.Contains(t, out.String(), "kind=elected reason=death count=980")
		}
	})
}
