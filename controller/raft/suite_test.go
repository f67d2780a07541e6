package raft

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/controllertest"
)

// startReal starts voters 1 to 3 on the real clock, which the suites need.
func startReal(t *testing.T, timeout time.Duration) *cluster {
	c := newCluster(t, 3)
	c.configure = func(cfg *Config) { cfg.ElectionTimeout = timeout }
	c.start(1, 2, 3)
	return c
}

// The suites mostly wait, so they overlap however few the processors are.
func TestSuites(t *testing.T) {
	t.Parallel()
	var running sync.WaitGroup
	running.Go(func() { t.Run("Store", storeSuite) })
	running.Go(func() { t.Run("Elector", electorSuite) })
	t.Run("Outages", outageSuite)
	running.Wait()
}

func storeSuite(t *testing.T) {
	controllertest.TestStore(t, func(t *testing.T) (a, b controller.Store) {
		timeout := 150 * time.Millisecond
		if strings.Contains(t.Name(), "Limits") {
			// A starved machine takes seconds over a megabyte. With this timeout no election
			// comes of that, and no call gives up before the suite would.
			timeout = 3 * time.Second
		}
		c := startReal(t, timeout)
		c.start(4)
		t.Cleanup(func() { c.stop(4, 2, 3, 1) }) // the founder last, with nobody to hand over to
		return c.stores[2], c.stores[4]          // a voter, and a broker beyond the voters
	})
}

func electorSuite(t *testing.T) {
	controllertest.TestElector(t, func(t *testing.T) (a, b controller.Elector) {
		c := startReal(t, 250*time.Millisecond)
		return c.stores[2].Elector(), c.stores[3].Elector() // the founder leads, and does not stand
	})
}

func outageSuite(t *testing.T) {
	controllertest.TestOutages(t, func(t *testing.T) controllertest.Network {
		c := startReal(t, 150*time.Millisecond)
		leader, follower, _ := c.roles()
		return controllertest.Network{
			Near: c.stores[follower], Far: c.stores[leader], SessionTimeout: time.Second,
			Cut: func() { c.cut(leader) }, Heal: func() { c.heal(leader) },
		}
	})
}
