package upgrade

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

func TestMain(m *testing.M) { backend.Main(m) }

func TestAClusterUpgradesOneBrokerAtATimeAndCanGoBackUntilTheRaise(t *testing.T) {
	t.Parallel()
	workload.EachStore(t, func(t *testing.T, store string) {
		c := startOnLastRelease(t, store, 3)

		// A broker that was stopped is not the controller afterwards. So the first step
		// each way leaves the controller on the other release.
		c.move(1, c.current, stop)
		require.Equal(t, c.last, c.controllerProgram())
		c.requireRaiseRefused("broker 2 supports only")
		c.move(2, c.current, kill)
		c.move(3, c.current, killAndRestartAtOnce)

		c.move(1, c.last, stop)
		require.Equal(t, c.current, c.controllerProgram())
		c.move(2, c.last, killAndRestartAtOnce)
		c.move(3, c.last, kill)

		c.move(3, c.current, killAndRestartAtOnce)
		c.move(2, c.current, stop)
		c.requireRaiseRefused("broker 1 supports only")
		stop(c, 1)
		c.requireRaiseRefused("broker 1, which is down but holds replicas")
		c.restart(1, c.current)
		c.requireTransactionsRefused()

		c.raise()
		c.exercise()
		c.move(1, c.current, kill)
		c.move(2, c.current, stop)
		c.finish()
	})
}

func TestALoneBrokerUpgradesAndCanGoBackUntilTheRaise(t *testing.T) {
	t.Parallel()
	c := startOnLastRelease(t, "", 1)
	for _, end := range []ending{stop, kill} {
		c.move(1, c.current, end)
		c.move(1, c.last, end)
	}
	stop(c, 1)
	c.requireRaiseRefused("broker 1")
	c.restart(1, c.current)
	c.requireTransactionsRefused()

	stop(c, 1)
	c.raise()
	c.restart(1, c.current)
	c.finish()
}
