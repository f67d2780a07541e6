package raft

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/ownaddr"
)

// Durations in these tests are on the fake clock.
const (
	ownerTimeout = 9 * time.Second
	// wellWithin is longer than it takes to find an owner dead, and shorter than its session can last.
	wellWithin = ownerTimeout / 2
	endedEarly = "its process is gone"
)

// An ownerCluster has voters 1 to 3, and broker 4, which is only a client. Each holds a key.
type ownerCluster struct {
	*cluster
	victim id
	// witness is a voter that is not the victim.
	witness id
	// port is where the victim listens, and brokerPort is broker 4's listener.
	port       string
	brokerPort net.Listener
}

func keyOf(i id) string { return fmt.Sprint("/ids/", i) }

// eachVictim runs test on the leader, a follower and a broker that is no voter.
func eachVictim(t *testing.T, test func(t *testing.T, c ownerCluster)) {
	t.Parallel()
	for i, role := range []string{"leader", "follower", "client"} {
		t.Run(role, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, base *cluster) {
				c := startOwners(base)
				leader, follower, witness := c.roles()
				c.victim, c.witness = []id{leader, follower, 4}[i], witness
				c.port = voterAt(c.victim).Addr
				test(t, c)
			})
		})
	}
}

func startOwners(base *cluster) ownerCluster {
	c := ownerCluster{cluster: base, brokerPort: base.network.listen(host(4), voterAt(4).Addr)}
	c.t.Cleanup(func() { _ = c.brokerPort.Close() })
	go func() {
		for conn, err := c.brokerPort.Accept(); err == nil; conn, err = c.brokerPort.Accept() {
			_ = conn.Close()
		}
	}()
	c.start(1, 2, 3, 4)
	for i := range id(4) {
		c.register(i + 1)
	}
	return c
}

// register gives a broker's key to a new session, as a controller.Node does.
func (c ownerCluster) register(i id) controller.Session {
	session, err := c.stores[i].OpenSession(ownaddr.With(c.t.Context(), voterAt(i).Addr), ownerTimeout)
	require.NoError(c.t, err)
	_, err = c.stores[i].Commit(c.t.Context(), controller.Txn{
		Session: session.ID(), Then: []controller.Write{{Key: keyOf(i), Value: []byte("held"), Ephemeral: true}},
	})
	require.NoError(c.t, err)
	time.Sleep(time.Millisecond) // lets the announcements arrive
	return session
}

// failDials has dials fail with err if they match, and returns the count of those to the victim.
func (c ownerCluster) failDials(err error, match func(from, addr string) bool) *atomic.Int32 {
	var count atomic.Int32
	c.network.change(func() {
		c.network.failDial = func(from, addr string) error {
			if !match(from, addr) {
				return nil
			}
			if addr == c.port {
				count.Add(1)
			}
			return err
		}
	})
	return &count
}

func (c ownerCluster) toVictim(_, addr string) bool { return addr == c.port }

func (c ownerCluster) fromVictim(from, _ string) bool { return from == host(c.victim) }

func (c ownerCluster) eitherWay(from, addr string) bool {
	return c.toVictim(from, addr) || c.fromVictim(from, addr)
}

func (c ownerCluster) mendDials() { c.network.change(func() { c.network.failDial = nil }) }

func (c ownerCluster) resetVictim() { require.Positive(c.t, c.network.reset(host(c.victim))) }

// kill does to the victim's connections and port what the death of its process would. Its Store
// runs on, where nobody can reach it.
func (c ownerCluster) kill() (refusals *atomic.Int32) {
	refusals = c.failDials(errRefused, c.eitherWay)
	c.resetVictim()
	return refusals
}

// untilEnded returns how long the victim's key lasts, and requires the others' to outlast it.
func (c ownerCluster) untilEnded() time.Duration {
	began := time.Now()
	c.await("the session to end", func() bool {
		time.Sleep(100 * time.Millisecond) // each read is a write to a real disk
		return c.get(c.witness, keyOf(c.victim)) == ""
	})
	entries, err := c.stores[c.witness].List(c.t.Context(), "/ids")
	require.NoError(c.t, err)
	require.Len(c.t, entries, 3)
	return time.Since(began)
}

func (c ownerCluster) requireNothingEnded() {
	for i := range id(4) {
		require.Equal(c.t, "held", c.get(c.witness, keyOf(i+1)))
	}
	require.NotContains(c.t, c.log.String(), endedEarly)
}

func TestAKilledOwnersSessionEndsAtOnce(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		refusals := c.kill()
		require.Less(t, c.untilEnded(), 2*time.Second)
		require.GreaterOrEqual(t, int(refusals.Load()), refusalsNeeded)
		require.Equal(t, 1, strings.Count(c.log.String(), endedEarly))
	})
}

func TestASilentOwnersSessionWaitsForItsTimeout(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		c.cut(c.victim)
		time.Sleep(wellWithin)
		c.requireNothingEnded()
		c.awaitCopy(c.witness, keyOf(c.victim), "")
		require.Contains(t, c.log.String(), "a session expired")
		require.NotContains(t, c.log.String(), endedEarly)
	})
}

func TestResetsEndNoSession(t *testing.T) {
	eachVictim(t, func(_ *testing.T, c ownerCluster) {
		for range 10 {
			c.resetVictim()
			time.Sleep(defaultElectionTimeout / 2)
		}
		c.requireNothingEnded()
	})
}

// A proxy whose other side is down accepts a connection or resets it, and a machine that is down
// says nothing. In each case the owner is gone, but nothing shows it.
func TestOnlyARefusalEndsTheSessionOfADisconnectedOwner(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		c.failDials(errRefused, c.fromVictim)
		c.resetVictim()
		time.Sleep(3 * defaultElectionTimeout) // in which its port accepts
		for _, err := range []error{syscall.ECONNRESET, os.ErrDeadlineExceeded} {
			failed := c.failDials(err, c.eitherWay)
			c.network.reset(host(c.victim))
			time.Sleep(3 * defaultElectionTimeout)
			require.Greater(t, int(failed.Load()), refusalsNeeded)
		}
		c.requireNothingEnded()
	})
}

func TestAnOwnerWhosePortRefusesKeepsItsSessionWhileItCallsOut(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		c.failDials(errRefused, c.toVictim)
		c.resetVictim()
		time.Sleep(wellWithin)
		_, err := c.network.dialer(host(c.witness))(t.Context(), "tcp", c.port)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
		c.mendDials()
		c.requireNothingEnded()
	})
}

func TestAProxyThatRestartsEndsNoSession(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		for range 3 {
			refusals := c.kill()
			time.Sleep(defaultElectionTimeout * 8 / 10)
			c.mendDials()
			require.Positive(t, refusals.Load())
			time.Sleep(defaultElectionTimeout)
		}
		c.requireNothingEnded()
	})
}

func TestRefusalsEverywhereEndNoSession(t *testing.T) {
	simulate(t, 3, func(t *testing.T, base *cluster) {
		c := startOwners(base)
		c.failDials(errRefused, func(_, _ string) bool { return true })
		for i := range id(3) {
			c.network.reset(host(i + 1))
		}
		time.Sleep(3 * defaultElectionTimeout)
		for i := range id(3) {
			require.Len(t, c.stores[i+1].voter.server.owners.dead(c.stores[4].client.currentGroup()), 3)
		}
		c.mendDials()
		c.witness = c.leader(1, 2, 3)
		time.Sleep(3 * defaultElectionTimeout)
		c.requireNothingEnded()
	})
}

func TestAnAddressThatNeverAcceptedProvesNothing(t *testing.T) {
	simulate(t, 3, func(t *testing.T, base *cluster) {
		c := ownerCluster{cluster: base, victim: 4, witness: 1, port: voterAt(4).Addr}
		refusals := c.failDials(errRefused, c.toVictim)
		c.start(1, 2, 3, 4)
		for i := range id(4) {
			c.register(i + 1)
		}
		require.Positive(t, refusals.Load())
		c.kill()
		time.Sleep(wellWithin)
		c.requireNothingEnded()
	})
}

func TestAVoterThatRestartsAtOnceDoesNotKeepItsOldSession(t *testing.T) {
	simulate(t, 3, func(t *testing.T, base *cluster) {
		c := startOwners(base)
		_, c.victim, c.witness = c.roles()
		c.port = voterAt(c.victim).Addr
		// The new process has the port before the first dial, so none is refused.
		c.failDials(syscall.ECONNRESET, c.eitherWay)
		c.resetVictim()
		c.stop(c.victim)
		c.launch(c.victim)
		require.Equal(t, "held", c.get(c.witness, keyOf(c.victim)))
		c.mendDials()
		require.Less(t, c.untilEnded(), 2*time.Second)
		require.Contains(t, c.log.String(), endedEarly)
	})
}

func TestAnOwnerTakenForDeadFindsOutAndStartsAgain(t *testing.T) {
	eachVictim(t, func(t *testing.T, c ownerCluster) {
		session := c.register(c.victim)
		c.kill()
		c.untilEnded()
		c.mendDials()

		txn := putting("/k", "from the old session")
		txn.Session = session.ID()
		_, err := c.stores[c.victim].Commit(t.Context(), txn)
		require.ErrorIs(t, err, controller.ErrSessionLost)
		<-session.Done()
		c.register(c.victim)
		time.Sleep(3 * defaultElectionTimeout)
		require.Equal(t, "held", c.get(c.witness, keyOf(c.victim)))
	})
}

func TestAVoterKeepsOneOwnerForEachConnection(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.start(1, 2)
		announce := func(a *announcement) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_, err := c.stores[2].client.peers.call(ctx, voterAt(1).Addr, &request{Op: opAnnounce, Announce: a})
			return err
		}
		require.ErrorContains(t, announce(nil), "names no process")
		require.NoError(t, announce(&announcement{Process: "a", Addr: voterAt(1).Addr, Sessions: []controller.SessionID{7}}))
		require.ErrorContains(t, announce(&announcement{Process: "b"}), "not the same as before")

		all := c.stores[1].voter.server.owners
		count := func() int {
			all.mu.Lock()
			defer all.mu.Unlock()
			return len(all.byProcess)
		}
		require.Equal(t, 1, count())
		c.stop(2)
		c.await("the owner to be forgotten", func() bool { return count() == 0 })
	})
}

func TestAVoterThatHasJustStartedKnowsTheOwners(t *testing.T) {
	simulate(t, 3, func(t *testing.T, base *cluster) {
		c := startOwners(base)
		leader, restarted, _ := c.roles()
		c.stop(restarted)
		time.Sleep(3*defaultElectionTimeout + time.Millisecond) // the others now try it at their slowest
		c.launch(restarted)
		time.Sleep(time.Millisecond)

		c.victim, c.port = leader, voterAt(leader).Addr
		c.kill()
		time.Sleep(2 * defaultElectionTimeout)
		dead := c.stores[restarted].voter.server.owners.dead(c.stores[4].client.currentGroup())
		require.Len(t, dead, 1)
		require.Equal(t, c.port, dead[0].Addr)
	})
}
