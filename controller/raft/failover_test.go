package raft

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

func TestSessionsAndWatchesOutlastEachLeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3, 4)
		session := c.hold(4, "/ids/4", 6*time.Second)
		events := make(chan controller.WatchEvent, 10)
		go c.stores[4].Watch(t.Context(), "/p", func(e controller.WatchEvent) { events <- e }) //nolint:errcheck // it ends with the test
		require.True(t, (<-events).Resync)

		for round := range 4 {
			leader, _, _ := c.roles()
			c.crash(leader)
			key := fmt.Sprint("/p/", round)
			c.put(4, key, "v")
			require.Equal(t, controller.WatchEvent{Keys: []string{key}}, <-events)
			c.start(leader)
		}
		require.Equal(t, "held", c.get(4, "/ids/4"))
		require.True(t, c.stores[4].sessions.Live(session.ID()))
	})
}

func TestASilentLeadersOwnSessionExpires(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		leader, other, _ := c.roles()
		c.hold(leader, "/ids/1", 20*time.Second)
		c.cut(leader)
		require.Equal(t, "held", c.get(other, "/ids/1"))
		c.awaitCopy(other, "/ids/1", "")
	})
}

func TestASilentLeaderIsUsuallyReplacedSoonAfterTheTimeout(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		var took []time.Duration // on the fake clock
		for range 9 {
			leader, a, b := c.roles()
			began := time.Now()
			c.cut(leader)
			c.leader(a, b)
			took = append(took, time.Since(began))
			c.heal(leader)
			time.Sleep(10 * defaultElectionTimeout) // for it to catch up, and so be electable
		}
		slices.Sort(took)
		require.Less(t, took[len(took)/2], defaultElectionTimeout*14/10, took)
	})
}

func TestAClosingLeaderHandsOver(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.configure = func(cfg *Config) { cfg.ElectionTimeout = time.Minute } // longer than the test waits
		c.start(1, 2, 3)
		leader, a, b := c.roles()
		c.hold(leader, "/ids/1", time.Hour)
		began := time.Now()
		c.stop(leader)
		require.Empty(t, c.get(c.leader(a, b), "/ids/1"))
		require.Less(t, time.Since(began), time.Minute)
	})
}

func TestANewLeaderDecidesNothingOnStaleState(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.configure = func(cfg *Config) {
			if cfg.ID != 1 {
				cfg.beforeApply = func(c command) {
					if c.Open > 0 {
						time.Sleep(5 * time.Second) // and all that follows waits behind it
					}
				}
			}
		}
		c.start(1, 2, 3, 4)
		require.EqualValues(t, 1, c.leader(1, 2, 3))
		session := c.hold(4, "/ids/4", 12*time.Second)
		_, err := c.stores[4].Commit(t.Context(), creating("/topics/t", "first"))
		require.NoError(t, err)

		c.cut(1)
		require.Equal(t, "first", c.get(2, "/topics/t"))
		_, err = c.stores[3].Commit(t.Context(), creating("/topics/t", "second"))
		require.ErrorIs(t, err, controller.ErrConflict)
		require.True(t, c.stores[4].sessions.Live(session.ID()), "the new leader had not heard of the session")
	})
}

func TestALeaderCutOffAnswersNoRead(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		leader, _, _ := c.roles()
		c.put(leader, "/k", "old")
		c.cut(leader)
		_, err := c.stores[leader].Get(t.Context(), "/k") // it still believes that it leads
		require.ErrorIs(t, err, ErrNoQuorum)
	})
}

func TestACommitWhoseReplyIsLostTakesEffectOnce(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3, 4)
		leader, _, _ := c.roles()
		answered := 0
		c.network.change(func() {
			c.network.loseReply = func(frame []byte) bool {
				if r, err := decode[reply](frame[len(magic)+4:]); err == nil && r.Outcome.Index > 0 {
					if answered++; answered == 2 { // the first is to the hello
						c.network.cut[host(leader)] = true
						return true
					}
				}
				return false
			}
		})
		versions, err := c.stores[4].Commit(t.Context(), creating("/k", "v"))
		require.NoError(t, err)
		c.network.change(func() { require.Equal(t, 3, answered) })
		entries, err := c.stores[4].Get(t.Context(), "/k")
		require.NoError(t, err)
		require.Equal(t, versions[0], entries[0].Version)
	})
}

func TestALargeCommitIsNotSentAgainForBeingSlow(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		var copies atomic.Int32
		c.configure = func(cfg *Config) {
			cfg.beforeApply = func(e command) {
				if e.Commit != nil {
					copies.Add(1)
					time.Sleep(3 * defaultElectionTimeout)
				}
			}
		}
		c.start(1)
		c.put(1, "/k", strings.Repeat("v", 512<<10))
		require.Len(t, c.get(1, "/k"), 512<<10)
		require.EqualValues(t, 1, copies.Load())
	})
}

func TestWithoutAQuorumCallsFailAndNothingIsLost(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		leader, a, b := c.roles()
		c.put(leader, "/k", "acknowledged")
		session := c.hold(leader, "/ids/1", time.Hour)
		c.crash(a)
		c.crash(b)

		_, err := c.stores[leader].Commit(t.Context(), putting("/unsure", "")) // it still believes that it leads
		require.ErrorIs(t, err, ErrNoQuorum)
		require.ErrorContains(t, err, "may or may not take effect")
		_, err = c.stores[leader].Commit(t.Context(), putting("/k", "refused"))
		require.ErrorIs(t, err, ErrNoQuorum)
		require.ErrorContains(t, err, "nothing was written")
		require.ErrorContains(t, err, voterAt(a).Addr+": connection refused")
		require.ErrorContains(t, err, voterAt(leader).Addr+": it knows of no leader")

		store, watched := c.stores[leader], make(chan error)
		go func() { watched <- store.Watch(t.Context(), "/k", func(controller.WatchEvent) {}) }()
		began := time.Now()
		c.stop(leader)
		require.LessOrEqual(t, time.Since(began), lease.EndTimeout)
		<-session.Done()
		require.ErrorIs(t, <-watched, controller.ErrStoreClosed)
		_, err = store.Get(t.Context(), "/k")
		require.ErrorIs(t, err, controller.ErrStoreClosed)

		c.start(a, b)
		require.Equal(t, "acknowledged", c.get(a, "/k"))
	})
}

func TestAVoterBackFromALongAbsenceCountsAtOnce(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		leader, a, b := c.roles()
		c.stop(a)
		time.Sleep(45 * time.Second)
		c.start(a)
		c.stop(b)
		ctx, cancel := context.WithTimeout(t.Context(), defaultElectionTimeout)
		defer cancel()
		_, err := c.stores[leader].Commit(ctx, putting("/k", "v"))
		require.NoError(t, err)
	})
}

func TestTheElectorFollowsRaftsLeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3, 4)
		won, lost := make(chan id), make(chan error, 4)
		for i, store := range c.stores {
			go func() {
				lost <- store.Elector().Run(t.Context(), func(ctx context.Context) error {
					won <- i
					<-ctx.Done()
					return context.Cause(ctx)
				})
			}()
		}
		first := <-won
		c.cut(first)
		require.ErrorIs(t, <-lost, errDeposed)
		require.NotContains(t, []id{first, 4}, <-won)
		c.stop(4)
		require.ErrorIs(t, <-lost, controller.ErrStoreClosed)
	})
}

// Two brokers raise one counter, and check that no read is older than
// anything acknowledged to anyone before it began.
func TestCountersUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2) {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 3)
			c.configure = func(cfg *Config) { cfg.snapshotEvery = 8 }
			c.start(1, 2, 3, 4, 5)
			ctx, stop := context.WithCancel(t.Context())
			var acked, unsure atomic.Int64
			var writers sync.WaitGroup
			for _, store := range []*Store{c.stores[4], c.stores[5]} {
				writers.Go(func() {
					for syncx.Sleep(ctx, time.Second) {
						if err := increment(t.Context(), store, &acked, &unsure); err != nil {
							t.Errorf("seed %d: %v", seed, err)
						}
					}
				})
			}
			for rng, round := rand.New(rand.NewPCG(seed, 0)), 0; round < 8; round++ {
				c.injure(rng)
			}
			stop()
			writers.Wait()
			final := c.get(4, "/count")
			count, _ := strconv.ParseInt(final, 10, 64)
			require.Positive(t, acked.Load())
			require.GreaterOrEqual(t, count, acked.Load())
			require.LessOrEqual(t, count, acked.Load()+unsure.Load())
			for i := range id(3) {
				c.awaitCopy(i+1, "/count", final)
			}
		})
	}
}

func increment(ctx context.Context, store *Store, acked, unsure *atomic.Int64) error {
	before := acked.Load()
	entries, err := store.Get(ctx, "/count")
	if errors.Is(err, ErrNoQuorum) {
		return nil
	} else if err != nil {
		return err
	}
	count, _ := strconv.ParseInt(string(entries[0].Value), 10, 64)
	if count < before {
		return fmt.Errorf("read %d after %d increments were acknowledged", count, before)
	}
	txn := putting("/count", fmt.Sprint(count+1))
	txn.If = []controller.Condition{{Key: "/count", Version: entries[0].Version}}
	if _, err = store.Commit(ctx, txn); err == nil {
		acked.Add(1)
	} else if !errors.Is(err, controller.ErrConflict) {
		unsure.Add(1)
	}
	return nil
}

// injure does one harm, mostly to the leader, and mends it a little later.
func (c *cluster) injure(rng *rand.Rand) {
	leader, a, b := c.roles()
	victim := []id{leader, leader, a, b}[rng.IntN(4)]
	wait := func() { time.Sleep(time.Duration(rng.IntN(4000)) * time.Millisecond) }
	switch rng.IntN(4) {
	case 0:
		c.cut(victim)
		wait()
		c.heal(victim)
	case 1:
		c.crash(victim)
		wait()
		c.launch(victim)
	case 2:
		c.crash(leader)
		c.crash(a)
		wait()
		c.launch(leader, a)
	case 3:
		c.crash(victim)
		c.wipe(victim)
		c.launch(victim)
		c.awaitVoters(victim, 1, 2, 3)
	}
	wait()
}
