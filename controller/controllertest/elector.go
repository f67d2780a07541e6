package controllertest

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// TestElector checks that leadership is won, kept and handed on. The function open
// returns the electors of two brokers that compete in one election.
func TestElector(t *testing.T, open func(t *testing.T) (a, b controller.Elector)) {
	for _, test := range []struct {
		name string
		run  func(t *testing.T, a, b controller.Elector)
	}{
		{"ALeaderKeepsOthersWaiting", leaderKeepsOthersWaiting},
		{"ReturningHandsLeadershipOn", returningHandsOn},
		{"CancellingHandsLeadershipOn", cancellingHandsOn},
		{"ACandidateCanWithdraw", candidateWithdraws},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := open(t)
			test.run(t, a, b)
		})
	}
}

// A candidacy is one call of Run.
type candidacy struct {
	won    chan struct{} // closed when lead is called
	resign chan error    // lead returns what it receives
	result chan error    // what Run returned
	cancel func()
}

var errResigned = errors.New("resigned")

// startCandidacy calls Run in the background.
func startCandidacy(t *testing.T, elector controller.Elector) *candidacy {
	c := &candidacy{won: make(chan struct{}), resign: make(chan error, 1), result: make(chan error, 1)}
	c.cancel = background(t, func(ctx context.Context) {
		c.result <- elector.Run(ctx, func(ctx context.Context) error {
			close(c.won)
			select {
			case err := <-c.resign:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return c
}

// runElection starts a candidacy on both electors, and returns once one has won.
func runElection(t *testing.T, a, b controller.Elector) (winner, loser *candidacy, winning controller.Elector) {
	t.Helper()
	first, second := startCandidacy(t, a), startCandidacy(t, b)
	select {
	case <-first.won:
		return first, second, a
	case <-second.won:
		return second, first, b
	case <-time.After(waitTimeout):
		t.Fatalf("nobody won in %v", waitTimeout)
		return nil, nil, nil
	}
}

func leaderKeepsOthersWaiting(t *testing.T, a, b controller.Elector) {
	winner, loser, _ := runElection(t, a, b)
	select {
	case <-loser.won:
		t.Fatal("both won, with nothing amiss")
	case err := <-winner.result:
		t.Fatalf("the winner stopped: %v", err)
	case <-time.After(200 * time.Millisecond):
	}
}

func returningHandsOn(t *testing.T, a, b controller.Elector) {
	winner, loser, winning := runElection(t, a, b)
	winner.resign <- errResigned
	if err := receive(t, winner.result, "Run to return"); !errors.Is(err, errResigned) {
		t.Fatalf("Run returned %v, want lead's error", err)
	}
	receive(t, loser.won, "the other to win")

	again := startCandidacy(t, winning)
	loser.resign <- nil
	if err := receive(t, loser.result, "Run to return"); err != nil {
		t.Fatalf("Run returned %v, though lead returned nil", err)
	}
	receive(t, again.won, "the first to win again")
}

func cancellingHandsOn(t *testing.T, a, b controller.Elector) {
	winner, loser, _ := runElection(t, a, b)
	winner.cancel()
	_ = receive(t, winner.result, "Run to return")
	receive(t, loser.won, "the other to win")
}

func candidateWithdraws(t *testing.T, a, b controller.Elector) {
	winner, loser, winning := runElection(t, a, b)
	loser.cancel()
	if err := receive(t, loser.result, "Run to return"); err == nil {
		t.Fatal("Run returned nil without having led")
	}
	winner.resign <- nil
	_ = receive(t, winner.result, "Run to return")
	receive(t, startCandidacy(t, winning).won, "the only candidate to win")
}

func testDefaultElector(t *testing.T, open func(t *testing.T) (a, b controller.Store)) {
	clients := func(t *testing.T) (client, client) {
		a, b := open(t)
		return client{a, t}, client{b, t}
	}
	TestElector(t, func(t *testing.T) (controller.Elector, controller.Elector) {
		a, b := clients(t)
		return controller.NewElector(a, a.session(longSession), 1), controller.NewElector(b, b.session(longSession), 2)
	})

	t.Run("LeadershipEndsWithTheSession", func(t *testing.T) {
		a, b := clients(t)
		session := a.session(longSession)
		elector := controller.NewElector(a, session, 0)
		first := startCandidacy(t, elector)
		receive(t, first.won, "the only candidate to win")
		b.wantController(0)
		second := startCandidacy(t, controller.NewElector(b, b.session(longSession), 2))
		a.check(session.Close())
		_ = receive(t, first.result, "the leader to stop")
		receive(t, second.won, "the other to win")
		a.wantController(2)
		if err := receive(t, startCandidacy(t, elector).result, "Run to return"); !errors.Is(err, controller.ErrSessionLost) {
			t.Fatalf("without a session, Run returned %v", err)
		}
	})

	t.Run("DeletingTheKeyDeposesTheLeader", func(t *testing.T) {
		a, b := clients(t)
		leader := startCandidacy(t, controller.NewElector(a, a.session(longSession), 1))
		receive(t, leader.won, "the only candidate to win")
		b.write(remove("/controller"))
		_ = receive(t, leader.result, "the leader to stop")
	})

	t.Run("ADeposedLeaderLeavesItsSuccessorsKey", func(t *testing.T) {
		a, b := clients(t)
		leader := startCandidacy(t, controller.NewElector(a, a.session(longSession), 1))
		receive(t, leader.won, "the only candidate to win")
		b.commit(putEphemeral(b.session(longSession), "/controller", "successor"))
		_ = receive(t, leader.result, "the leader to stop")
		b.want("/controller", "successor")
	})

	t.Run("AClaimWhoseReplyWasLostWins", func(t *testing.T) {
		a, _ := clients(t)
		session := a.session(longSession)
		a.commit(putEphemeral(session, "/controller", "claimed earlier"))
		receive(t, startCandidacy(t, controller.NewElector(a, session, 1)).won, "the key's owner to win")
	})
}

func (c client) wantController(id int) {
	c.t.Helper()
	var doc struct {
		Version   int
		BrokerID  *int
		Timestamp int64 `json:",string"`
	}
	value := c.get("/controller").Value
	if err := json.Unmarshal(value, &doc); err != nil || doc.Version != 1 || doc.BrokerID == nil || *doc.BrokerID != id || doc.Timestamp == 0 {
		c.t.Fatalf("/controller holds %s, want broker %d in Kafka's format", value, id)
	}
}
