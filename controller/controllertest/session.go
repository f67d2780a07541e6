package controllertest

import (
	"testing"

	"github.com/brokerkit/brokerkit/controller"
)

func keysGoWithSession(t *testing.T, a, b client) {
	first, second := a.session(longSession), a.session(longSession)
	txn := putEphemeral(first, "/ids/1", "one")
	txn.Then = append(txn.Then, put("/durable", "kept"), controller.Write{Key: "/controller", Ephemeral: true})
	a.commit(txn)
	a.commit(putEphemeral(second, "/ids/2", "two"))
	b.want("/ids/1", "one")
	wantLive(t, first)

	a.check(first.Close())
	receive(t, first.Done(), "a closed session to be done")
	a.check(first.Close())
	b.wantAbsent("/ids/1", "/controller")
	b.want("/durable", "kept")
	b.want("/ids/2", "two")
	wantLive(t, second)
}

func wantLive(t *testing.T, session controller.Session) {
	t.Helper()
	select {
	case <-session.Done():
		t.Fatal("the session has ended")
	default:
	}
}

// keysNameTheirOwner checks what a broker needs when a create's reply is lost and
// the retry finds the key: equal data proves nothing, and only the owner does.
func keysNameTheirOwner(t *testing.T, a, b client) {
	mine, theirs := a.session(longSession), b.session(longSession)
	if mine.ID() == 0 || theirs.ID() == 0 || mine.ID() == theirs.ID() {
		t.Fatalf("two sessions have the ids %d and %d", mine.ID(), theirs.ID())
	}
	create := func(session controller.Session) controller.Txn {
		txn := putEphemeral(session, "/ids/1", "same data")
		txn.If = []controller.Condition{{Key: "/ids/1", Version: controller.Absent}}
		return txn
	}
	a.commit(create(mine))
	a.refuse(create(mine), controller.ErrConflict)
	b.refuse(create(theirs), controller.ErrConflict)
	if got, listed := b.get("/ids/1").Session, b.list("/ids")[0].Session; got != mine.ID() || listed != got {
		t.Fatalf("Get and List name the owners %d and %d, want %d", got, listed, mine.ID())
	}
	a.commit(controller.Txn{Session: mine.ID(), Then: []controller.Write{put("/durable", "")}})
	if owner := b.get("/durable").Session; owner != 0 {
		t.Fatalf("a durable key has the owner %d", owner)
	}
}

func takeover(t *testing.T, a, b client) {
	former, next := a.session(longSession), b.session(longSession)
	version := a.commit(putEphemeral(former, "/ids/1", "former"))[0]
	a.commit(putEphemeral(former, "/controller", "former"))
	for range 3 {
		txn := putEphemeral(next, "/ids/1", "next")
		txn.If = []controller.Condition{{Key: "/ids/1", Version: version}}
		txn.Then = append(txn.Then, remove("/controller"))
		version = b.commit(txn)[0]
		b.refuse(txn, controller.ErrConflict)
	}
	a.wantAbsent("/controller")

	a.check(former.Close())
	if got := a.get("/ids/1"); got.Session != next.ID() || got.Version != version || string(got.Value) != "next" {
		t.Fatalf("got %+v, want the key at version %d and owned by %d", got, version, next.ID())
	}
	b.check(next.Close())
	a.wantAbsent("/ids/1")
}

func endedSessionWritesNothing(_ *testing.T, a, b client) {
	session := a.session(longSession)
	a.check(session.Close())
	txn := putEphemeral(session, "/ids/1", "")
	txn.Then = append(txn.Then, put("/durable", ""))
	a.refuse(txn, controller.ErrSessionLost)
	b.wantAbsent("/ids/1", "/durable")
}
