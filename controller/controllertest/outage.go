package controllertest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// Network is a back end on a network that a test can cut.
type Network struct {
	// Near and Far are the same empty data, as two brokers reach it.
	Near, Far controller.Store
	// Cut keeps Far from the rest of the back end, while Near works on. Heal undoes it.
	Cut, Heal func()
	// SessionTimeout is a short timeout that the back end grants as asked.
	SessionTimeout time.Duration
}

// TestOutages checks a store that works over a network: that a broker cut off
// loses its session and knows it, and that everything works again afterwards. Its
// subtests run in parallel, each for a few session timeouts.
func TestOutages(t *testing.T, open func(t *testing.T) Network) {
	for _, test := range []struct {
		name string
		run  func(t *testing.T, near, far client, network Network)
	}{
		{"AnIdleSessionOutlivesItsTimeout", idleSessionLives},
		{"ASessionCutOffEndsOnBothSides", cutSessionEnds},
		{"ASessionOutlastsAShortCut", sessionOutlastsCut},
		{"CallsFailAndThenWorkAgain", callsRecover},
		{"AWatchCatchesUp", watchCatchesUp},
		{"ALeaderCutOffStepsDown", cutLeaderStepsDown},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			network := open(t)
			test.run(t, client{network.Near, t}, client{network.Far, t}, network)
		})
	}
}

// awaitUsable waits until the store answers again.
func (c client) awaitUsable() {
	c.t.Helper()
	eventually(c.t, func() error {
		ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Second)
		defer cancel()
		_, err := c.Get(ctx, "/any")
		return err
	})
}

func (c client) awaitAbsent(key string) {
	c.t.Helper()
	eventually(c.t, func() error {
		entries, err := c.Get(c.t.Context(), key)
		if err == nil && entries[0].Exists() {
			return fmt.Errorf("%s is still there", key)
		}
		return err
	})
}

func idleSessionLives(t *testing.T, near, far client, network Network) {
	session := far.session(network.SessionTimeout)
	far.commit(putEphemeral(session, "/ids/1", "alive"))
	select {
	case <-session.Done():
		t.Fatal("the session ended")
	case <-time.After(2 * network.SessionTimeout):
	}
	near.want("/ids/1", "alive")
}

func cutSessionEnds(t *testing.T, near, far client, network Network) {
	session := far.session(network.SessionTimeout)
	far.commit(putEphemeral(session, "/ids/1", "old"))
	network.Cut()
	receive(t, session.Done(), "the session to end while cut off")
	near.awaitAbsent("/ids/1")
	far.check(session.Close())

	network.Heal()
	far.awaitUsable()
	far.refuse(putEphemeral(session, "/ids/1", "revived"), controller.ErrSessionLost)
	next := far.session(longSession)
	if next.ID() == session.ID() {
		t.Fatal("a session id was used again")
	}
	far.commit(putEphemeral(next, "/ids/1", "new"))
	near.want("/ids/1", "new")
}

func sessionOutlastsCut(t *testing.T, near, far client, network Network) {
	session := far.session(longSession)
	far.commit(putEphemeral(session, "/ids/1", "kept"))
	network.Cut()
	far.wantUnusable()
	network.Heal()
	eventually(t, func() error {
		_, err := far.Commit(t.Context(), putEphemeral(session, "/ids/2", ""))
		return err
	})
	wantLive(t, session)
	near.want("/ids/1", "kept")
}

// wantUnusable checks that no call succeeds or claims a conflict, which would mean
// that it was answered from a copy that may be stale.
func (c client) wantUnusable() {
	c.t.Helper()
	for name, call := range map[string]func(context.Context) error{
		"Get":  func(ctx context.Context) error { _, err := c.Get(ctx, "/k"); return err },
		"List": func(ctx context.Context) error { _, err := c.List(ctx, "/"); return err },
		"Commit": func(ctx context.Context) error {
			_, err := c.Commit(ctx, when("/never", 1, put("/k", "unconfirmed")))
			return err
		},
	} {
		ctx, cancel := context.WithTimeout(c.t.Context(), 200*time.Millisecond)
		result := make(chan error, 1)
		go func() { result <- call(ctx) }()
		err := receive(c.t, result, name+" to return once its context had ended")
		cancel()
		if err == nil || errors.Is(err, controller.ErrConflict) {
			c.t.Fatalf("while cut off, %s returned %v", name, err)
		}
	}
}

func callsRecover(_ *testing.T, near, far client, network Network) {
	version := far.put("/k", "before")
	network.Cut()
	near.awaitUsable()
	near.put("/k", "during")
	far.wantUnusable()
	network.Heal()
	far.awaitUsable()
	far.want("/k", "during")
	far.refuse(when("/k", version, put("/k", "stale")), controller.ErrConflict)
	far.put("/k", "after")
	near.want("/k", "after")
}

func watchCatchesUp(t *testing.T, near, far client, network Network) {
	near.write(put("/p/changed", "1"), put("/p/deleted", "1"), put("/p/kept", "1"))
	view := far.mirror("/p")
	view.await(t, near.list("/p"))

	network.Cut()
	near.awaitUsable()
	near.write(put("/p/changed", "2"), remove("/p/deleted"), put("/p/created", "2"))
	far.wantUnusable()
	network.Heal()
	view.await(t, near.list("/p"))

	for _, write := range []controller.Write{put("/p/kept", "3"), put("/p/created", "3"), put("/p/later", "3")} {
		near.write(write)
		view.await(t, near.list("/p"))
	}
}

func cutLeaderStepsDown(t *testing.T, near, far client, network Network) {
	leader := startCandidacy(t, controller.NewElector(far, far.session(network.SessionTimeout), 1))
	receive(t, leader.won, "the only candidate to win")
	other := startCandidacy(t, controller.NewElector(near, near.session(longSession), 2))
	network.Cut()
	_ = receive(t, leader.result, "the leader to stop while cut off")
	receive(t, other.won, "the other to win")
	near.wantController(2)
	network.Heal()
}
