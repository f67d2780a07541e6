package raft

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	hraft "github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/slicex"
)

func TestTheFirstStartWaitsForEveryVoter(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.launch(2)
		err := c.openError(c.config(1))
		require.ErrorIs(t, err, ErrNoQuorum)
		require.ErrorContains(t, err, "cannot found a cluster: voter 3@host3:9093: connection refused")
		require.Contains(t, c.log.String(), "waiting for the voters")
		c.start(1, 3)
		c.awaitVoters(2, 1, 2, 3)
	})
}

func TestVotersThatListOthersFoundNothing(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.launch(2, 3)
		c.voters = c.voters[:2]
		require.ErrorContains(t, c.openError(c.config(1)), "it lists other voters")
	})
}

func TestAVoterThatLostItsDiskRejoinsUnderANewRaftID(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.put(1, "/k", "v")
		before := c.awaitVoters(1, 1, 2, 3)
		for i := id(1); i <= 3; i++ { // the founder too, and in the end no disk is the first
			c.crash(i)
			c.wipe(i)
			c.start(i)
			require.NotEqual(t, before[i], c.awaitVoters(i, 1, 2, 3)[i])
		}
		require.Equal(t, "v", c.get(1, "/k"))
	})
}

// The entry is on two voters. One loses its disk and the other is down, so the one
// that lacks it must not be elected, nor a new cluster founded.
func TestAnEmptyVoterElectsNobody(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.put(1, "/k", "early")
		c.awaitCopy(3, "/k", "early")
		c.crash(3)
		c.put(1, "/k", "committed")
		c.crash(2)
		c.crash(1)
		c.wipe(1)

		c.launch(1, 3)
		for _, via := range []id{1, 3} {
			_, err := c.stores[via].Get(t.Context(), "/k")
			require.ErrorIs(t, err, ErrNoQuorum)
		}
		c.start(2)
		require.Equal(t, "committed", c.get(1, "/k"))
		c.awaitVoters(1, 1, 2, 3)
	})
}

func TestAFounderThatLostItsDiskFoundsNothing(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster) {
		c.start(1, 2)
		c.stop(1)
		c.wipe(1)
		require.ErrorContains(t, c.openError(c.config(1)), "it has state, so there is a cluster already")
	})
}

func TestVotersAreAddedAndRemoved(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.start(1, 9)
		c.put(9, "/k", "v")
		c.voters = []Voter{voterAt(1), voterAt(2), voterAt(3)}
		c.start(2, 3)
		require.Equal(t, "v", c.get(2, "/k"), "until it is added, it is a client")
		c.awaitVoters(2, 1)

		for _, i := range []id{2, 3, 3} {
			require.NoError(t, c.stores[9].AddVoter(t.Context(), voterAt(i)))
		}
		c.awaitVoters(9, 1, 2, 3)
		require.EqualValues(t, 1, c.leader(1, 2, 3))
		require.NoError(t, c.stores[9].RemoveVoter(t.Context(), 1))
		c.put(1, "/k", "from a former voter")

		c.stop(1)
		require.Equal(t, "from a former voter", c.get(9, "/k"), "9 lists only voter 1, and has learnt of the others")
		c.start(1)
		time.Sleep(10 * time.Second)
		c.awaitVoters(1, 2, 3)
		require.NoError(t, c.stores[1].AddVoter(t.Context(), voterAt(1)))
		c.awaitVoters(1, 1, 2, 3)
	})
}

func TestChangesThatCannotWorkAreRefused(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		ctx, s := t.Context(), c.stores[1]
		require.ErrorContains(t, s.AddVoter(ctx, Voter{ID: 4, Addr: "host4"}), "needs a HOST:PORT")
		require.ErrorContains(t, s.AddVoter(ctx, voterAt(4)), "the leader cannot reach it")
		require.ErrorContains(t, s.AddVoter(ctx, Voter{ID: 4, Addr: voterAt(2).Addr}), "it says that it is voter 2")
		require.ErrorContains(t, s.RemoveVoter(ctx, 4), "there is none with that id")
		c.voters = []Voter{voterAt(5)}
		c.start(5)
		require.ErrorContains(t, s.AddVoter(ctx, voterAt(5)), "it belongs to another cluster")

		c.stop(3)
		require.ErrorContains(t, s.RemoveVoter(ctx, 2), "only 1 of the 2 other voters can be reached")
		require.NoError(t, s.RemoveVoter(ctx, 3))
		require.NoError(t, s.RemoveVoter(ctx, 2))
		require.ErrorContains(t, s.RemoveVoter(ctx, 1), "it is the only voter")
	})
}

func TestARetiredBrokerIsGivenNoVote(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		ctx, s := t.Context(), c.stores[1]
		record := func(retirement string) { c.put(1, "/state/brokers/3", `{"version":1,"retirement":"`+retirement+`"}`) }
		record("retiring")
		require.NoError(t, s.AddVoter(ctx, voterAt(3)), "while it has its vote, it may move")
		require.NoError(t, s.RetireVoter(ctx, 3))
		require.ErrorContains(t, s.AddVoter(ctx, voterAt(3)), "broker 3 is retiring")
		record("retired")
		require.ErrorContains(t, s.AddVoter(ctx, voterAt(3)), "broker 3 is retired for good")
		c.awaitVoters(1, 1, 2)
		record("")
		require.NoError(t, s.AddVoter(ctx, voterAt(3)))
	})
}

func TestAVoterMovesToAnotherAddress(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		before := c.awaitVoters(1, 1, 2, 3)
		for i, keepsDisk := range map[id]bool{2: true, 3: false} {
			if c.stop(i); !keepsDisk {
				c.wipe(i)
			}
			c.voters = slices.Clone(c.voters)
			c.voters[i-1].Addr = host(i) + ":9999"
			c.start(i)
			require.NoError(t, c.stores[1].AddVoter(t.Context(), c.voters[i-1]))
			require.Equal(t, keepsDisk, before[i] == c.awaitVoters(1, 1, 2, 3)[i])
		}
		c.crash(1)
		c.put(2, "/k", "v")
	})
}

func TestANameIsResolvedAgainOnReconnecting(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.crash(2)
		c.network.change(func() { c.network.names[voterAt(2).Addr] = "10.0.0.2:9093" })
		c.configure = func(cfg *Config) { cfg.Listener = c.network.listen(host(2), "10.0.0.2:9093") }
		c.start(2)
		c.crash(3)
		c.put(1, "/k", "v")
		c.awaitCopy(2, "/k", "v")
	})
}

func TestAClientKeepsToItsCluster(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.start(1, 9)
		c.stop(1)
		c.wipe(1)
		c.start(1)
		_, err := c.stores[9].Commit(t.Context(), putting("/k", "stray"))
		require.ErrorContains(t, err, "it belongs to another cluster")
		require.Empty(t, c.get(1, "/k"))
	})
}

// A promotedFile fails at the entry that gives voter 3 a vote under a Raft id other than former.
type promotedFile struct {
	logFile
	former string
}

func (f promotedFile) StoreLogs(logs []*hraft.Log) error {
	for _, l := range logs {
		if l.Type != hraft.LogConfiguration {
			continue
		}
		all := raftMembers(slicex.Map(hraft.DecodeConfiguration(l.Data).Servers, memberOf))
		if slices.ContainsFunc(all.of(3), func(s raftMember) bool { return s.raftID != f.former && !s.learner }) {
			return errors.New("it fails as it is promoted")
		}
	}
	return f.logFile.StoreLogs(logs)
}

// With a vote for both its selves, the two that are left would be no majority of four.
func TestAVoterThatStopsAsItReplacesItselfCostsNoQuorum(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		c.start(1, 2, 3)
		before := c.awaitVoters(1, 1, 2, 3)
		c.stop(3)
		c.wipe(3)
		c.configure = func(cfg *Config) {
			cfg.wrapFile = func(file logFile) logFile { return promotedFile{file, before[3]} }
		}
		c.launch(3)
		c.await("the failure", func() bool { return strings.Contains(c.log.String(), "it fails as it is promoted") })
		c.crash(3)
		c.put(1, "/k", "v")
	})
}
