package controllercore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// timeToLead restarts broker 2, lets it catch up at once, and returns how long it then follows.
func (r *rig) timeToLead() time.Duration {
	r.t.Helper()
	r.start(2)
	r.setISR(t0, 3, 2)
	began := r.now
	for r.state(t0).Leader != 2 {
		require.Less(r.t, r.now.Sub(began), time.Hour)
		r.pass(time.Second)
	}
	return r.now.Sub(began)
}

func TestABrokerThatKeepsCrashingWaitsLongerToLead(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2, 3})
	for _, seconds := range []float64{2, 8, 32, 128, 300, 300} {
		require.InDelta(t, seconds, r.timeToLead().Seconds(), 0)
		r.failOver(1)
	}
	r.pass(stableUptime)
	require.Equal(t, r.staticSettings.LeaderReturnDelay, r.timeToLead())
}

func TestControlledShutdownsAreNoCrashes(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2, 3})
	for range 4 {
		require.NoError(t, r.Shutdown(r.now, r.caller(2)))
		r.kill(2)
		require.Equal(t, r.staticSettings.LeaderReturnDelay, r.timeToLead())
	}
}

func TestABrokerWhoseDiskWasFullWaitsForThePeriodicCheck(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2, 3})
	require.NoError(t, r.ReportDisk(r.now, r.caller(2), true))
	r.flush()
	r.setISR(t0, 3)
	require.NoError(t, r.ReportDisk(r.now, r.caller(2), false))
	r.setISR(t0, 3, 2)
	r.pass(time.Minute)
	require.Equal(t, brokerkit.BrokerID(3), r.state(t0).Leader)
	r.pass(5 * time.Minute)
	require.Equal(t, brokerkit.BrokerID(2), r.state(t0).Leader)
}

func TestANewControllerReturnsLeadership(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2, 3})
	r.start(2)
	r.setISR(t0, 3, 2)
	r.failOver(3)
	r.pass(r.staticSettings.LeaderReturnDelay)
	require.Equal(t, brokerkit.BrokerID(2), r.state(t0).Leader)
}
