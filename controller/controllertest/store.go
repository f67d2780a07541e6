package controllertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/brokerkit/brokerkit/controller"
)

// TestStore checks reads, transactions, sessions and watches, and then runs
// [TestElector] with [controller.NewElector] on the store. The function open returns
// the same empty data as two brokers would reach it: through two connections or
// two servers, or as one Store twice.
func TestStore(t *testing.T, open func(t *testing.T) (a, b controller.Store)) {
	for _, test := range []struct {
		name string
		run  func(t *testing.T, a, b client)
	}{
		{"GetKeepsOrderAndMarksAbsence", getKeepsOrder},
		{"ValuesAreKeptExactly", valuesAreKept},
		{"CallsKeepNoMemory", callsKeepNoMemory},
		{"ListReturnsDirectChildren", listReturnsChildren},
		{"ReadsSeeEveryEarlierCommit", readsAreCurrent},
		{"EveryPutChangesTheVersion", putsChangeVersions},
		{"AFailedConditionWritesNothing", conditionsGuard},
		{"AbsenceIsAConditionThatLeavesNoTrace", absenceIsACondition},
		{"ParentsAndChildrenGoInAnyOrder", parentsInAnyOrder},
		{"DeleteTakesTheSubtreeAndNoSibling", deleteTakesSubtree},
		{"ADeleteMayExceedTheLimits", deleteExceedsLimits},
		{"ATransactionAtTheLimitsCommits", limitsAreUsable},
		{"InvalidInputIsRefused", invalidIsRefused},
		{"AnEndedContextFailsTheCall", contextsEnd},
		{"RacingCreatesSucceedOnce", createsSucceedOnce},
		{"RacingIncrementsLoseNothing", incrementsLoseNothing},
		{"RacingPutsAllSucceed", putsAllSucceed},
		{"ADeposedControllerChangesNothing", zombieIsFenced},
		{"EphemeralKeysGoWithTheirSession", keysGoWithSession},
		{"AKeyNamesItsOwner", keysNameTheirOwner},
		{"AKeyTakenOverOutlivesItsFormerSession", takeover},
		{"AnEndedSessionWritesNothing", endedSessionWritesNothing},
		{"AWatchNamesItsKey", watchNamesKey},
		{"AWatchNamesChildrenAndNothingDeeper", watchNamesChildren},
		{"AWatchSeesASessionEnd", watchSeesSessionEnd},
		{"WatchesAreIndependent", watchesAreIndependent},
		{"AStalledWatcherBlocksNoWriter", stalledWatcher},
		{"AWatcherThatRereadsMissesNothing", watcherConverges},
	} {
		t.Run(test.name, func(t *testing.T) {
			a, b := open(t)
			test.run(t, client{a, t}, client{b, t})
		})
	}
	t.Run("Elector", func(t *testing.T) { testDefaultElector(t, open) })
}

func getKeepsOrder(t *testing.T, a, b client) {
	var keys []string
	var writes []controller.Write
	for i := 2000; i > 0; i-- {
		keys = append(keys, "/k/"+strconv.Itoa(i))
		if i%3 != 0 {
			writes = append(writes, put(keys[len(keys)-1], keys[len(keys)-1]))
		}
	}
	a.write(writes...)
	entries, err := b.Get(b.context(), append(keys, keys[0])...)
	b.check(err)
	if !slices.Equal(keysOf(entries), append(keys, keys[0])) {
		t.Fatal("Get did not return one entry for each key, in order")
	}
	for i, entry := range entries[:len(keys)] {
		if exists := (2000-i)%3 != 0; entry.Exists() != exists || exists && string(entry.Value) != entry.Key {
			t.Fatalf("entry %d is %+v; want it to exist: %v", i, entry, exists)
		}
	}
	if none, err := b.Get(b.context()); len(none) != 0 || err != nil {
		t.Fatalf("Get of no keys = %v, %v", none, err)
	}
}

func valuesAreKept(_ *testing.T, a, b client) {
	for _, value := range []string{"", "\x00\xff\n", `{"version":1}`, ""} {
		a.put("/t/a.b_c-D é", value)
		b.want("/t/a.b_c-D é", value)
	}
}

func callsKeepNoMemory(_ *testing.T, a, _ client) {
	value := []byte("kept")
	a.write(controller.Write{Key: "/p/k", Value: value})
	clear(value)
	clear(a.get("/p/k").Value)
	clear(a.list("/p")[0].Value)
	a.want("/p/k", "kept")
}

func listReturnsChildren(t *testing.T, a, b client) {
	a.write(put("/p", "parent"), put("/p/b", "2"), put("/p/a", "1"), put("/p/a-1", ""), put("/p/a/deep", "x"),
		put("/p-x", "x"), put("/p0", "x"), put("/pp/c", "x"))
	children := b.list("/p")
	if got, want := keysOf(children), []string{"/p/a", "/p/a-1", "/p/b"}; !slices.Equal(got, want) {
		t.Fatalf("List = %v, want %v", got, want)
	}
	for _, child := range children {
		if got := b.get(child.Key); got.Version != child.Version || !bytes.Equal(got.Value, child.Value) {
			t.Fatalf("List gave %+v, and Get %+v", child, got)
		}
	}
	if got := slices.Concat(b.list("/missing"), b.list("/p/b")); len(got) > 0 {
		t.Fatalf("a missing key and a leaf have the children %v", keysOf(got))
	}
	if got := keysOf(b.list("/")); !slices.Contains(got, "/p") || slices.Contains(got, "/p/a") {
		t.Fatalf("the root has the children %v", got)
	}
}

func readsAreCurrent(t *testing.T, a, b client) {
	for i := range 30 {
		key := fmt.Sprintf("/p/%02d", i)
		a.put(key, "v")
		if i%4 < 2 {
			b.want(key, "v")
		} else if got := b.list("/p"); len(got) != i+1 {
			t.Fatalf("listed %d keys after %d were committed", len(got), i+1)
		}
		a, b = b, a
	}
}

func putsChangeVersions(t *testing.T, a, b client) {
	seen := []controller.Version{controller.Absent}
	for range 4 {
		version := a.commit(when("/k", seen[len(seen)-1], put("/other", ""), put("/k", "same")))[1]
		if read := b.get("/k").Version; read != version || slices.Contains(seen, version) {
			t.Fatalf("after %v, Commit gave the version %d and Get %d", seen, version, read)
		}
		seen = append(seen, version)
	}
	if version := a.commit(when("/k", seen[len(seen)-1], remove("/k")))[0]; version != controller.Absent {
		t.Fatalf("a delete left the version %d", version)
	}
}

func conditionsGuard(_ *testing.T, a, b client) {
	stale := a.put("/k", "old")
	current := a.put("/k", "new")
	other := a.put("/other", "kept")
	for _, failing := range []controller.Condition{
		{Key: "/k", Version: stale}, {Key: "/k", Version: controller.Absent}, {Key: "/missing", Version: current},
		{Key: "/k", Version: current + 1<<32}, {Key: "/k", Version: -1},
	} {
		conditions := []controller.Condition{{Key: "/other", Version: other}, failing}
		b.refuse(controller.Txn{If: conditions}, controller.ErrConflict)
		b.refuse(controller.Txn{If: conditions, Then: []controller.Write{put("/k", "bad")}}, controller.ErrConflict)
		b.refuse(controller.Txn{If: conditions, Then: []controller.Write{put("/new/key", ""), remove("/other")}}, controller.ErrConflict)
	}
	b.commit(when("/k", current))
	b.commit(controller.Txn{})
	a.want("/k", "new")
	a.want("/other", "kept")
	a.wantAbsent("/new", "/new/key", "/missing")
}

func absenceIsACondition(_ *testing.T, a, b client) {
	a.commit(when("/no/such/key", controller.Absent, put("/k", "v")))
	b.want("/k", "v")
	b.wantAbsent("/no/such/key", "/no/such", "/no")
	a.write(remove("/k"))
	b.commit(when("/k", controller.Absent, put("/k", "again")))
}

func parentsInAnyOrder(_ *testing.T, a, b client) {
	versions := a.commit(when("/t", controller.Absent, put("/t/p/0/state", "leaf"), put("/t", "top")))
	a.put("/t/p", "middle")
	b.want("/t/p/0/state", "leaf")
	b.want("/t/p", "middle")
	b.want("/t", "top")
	b.commit(when("/t", versions[1])) // writes below a key leave its version alone
}

func deleteTakesSubtree(_ *testing.T, a, b client) {
	siblings := []string{"/t/a-1", "/t/a.", "/t/a0", "/t/ab/c"}
	for _, key := range append(siblings, "/t/a", "/t/a/b", "/t/a/c/d/e", "/t/implied/x") {
		a.put(key, "v")
	}
	a.write(remove("/t/a"), remove("/t/implied"), remove("/t/never/was"), put("/t/new", "v"))
	b.wantAbsent("/t/a", "/t/a/b", "/t/a/c/d/e", "/t/a/c", "/t/implied/x", "/t/never")
	for _, key := range append(siblings, "/t/new") {
		b.want(key, "v")
	}
}

func deleteExceedsLimits(_ *testing.T, a, b client) {
	var keys []string
	var writes []controller.Write
	for i := range 6000 { // with names like these, more than a megabyte of keys
		keys = append(keys, fmt.Sprintf("/topic/%0200d", i))
		writes = append(writes, put(keys[i], "v"))
	}
	a.write(writes...)
	stale := a.put("/epoch", "1")
	current := a.put("/epoch", "2")
	a.refuse(when("/epoch", stale, remove("/topic")), controller.ErrConflict)
	if left := len(b.list("/topic")); left != len(keys) {
		b.t.Fatalf("a refused delete left %d of %d keys", left, len(keys))
	}
	a.commit(when("/epoch", current, remove("/topic")))
	b.wantAbsent(append(keys, "/topic")...)
}

func limitsAreUsable(t *testing.T, a, b client) {
	limits := a.Limits()
	if limits.Conditions < 16 || limits.Writes < 64 || limits.Bytes < 512<<10 {
		t.Fatalf("the limits %+v are below the least allowed", limits)
	}
	var txn controller.Txn
	room := limits.Bytes
	for i := range limits.Conditions {
		txn.If = append(txn.If, controller.Condition{Key: "/c" + strconv.Itoa(i)})
		room -= len(txn.If[i].Key) + limits.Overhead
	}
	var deletes []controller.Write
	for i := range limits.Writes {
		key := fmt.Sprintf("/w/%d/s", i)
		if len(key)+limits.Overhead > room {
			break
		}
		txn.Then = append(txn.Then, put(key, ""))
		deletes = append(deletes, remove(key))
		room -= len(key) + limits.Overhead
	}
	txn.Then[0].Value = make([]byte, room+1)
	a.refuse(txn, controller.ErrInvalidTxn)
	txn.Then[0].Value = make([]byte, room)
	last := txn.Then[len(txn.Then)-1].Key
	for range 2 { // create, then update
		a.commit(txn)
		b.want(txn.Then[0].Key, string(txn.Then[0].Value))
		b.want(last, "")
	}
	for range 2 { // present, then missing
		a.commit(controller.Txn{If: txn.If, Then: deletes})
		b.wantAbsent(txn.Then[0].Key, last)
	}
	a.put("/big", string(make([]byte, limits.Bytes-len("/big")-limits.Overhead)))
}

func invalidIsRefused(t *testing.T, a, _ client) {
	for _, key := range []string{"", "relative", "/slash/", "/a//b", "/a/../b", "/a/.", "/nul\x00", "/\xff"} {
		a.refuse(controller.Txn{Then: []controller.Write{put("/ok", ""), put(key, "")}}, controller.ErrInvalidTxn)
		a.refuse(when(key, controller.Absent, put("/ok", "")), controller.ErrInvalidTxn)
		_, getErr := a.Get(a.context(), key)
		_, listErr := a.List(a.context(), key)
		ctx, cancel := context.WithCancel(a.context())
		watchErr := a.Watch(ctx, key, func(controller.WatchEvent) { cancel() })
		if getErr == nil || listErr == nil || watchErr == nil || ctx.Err() != nil {
			t.Errorf("for the key %q, Get, List and Watch returned %v, %v and %v", key, getErr, listErr, watchErr)
		}
		cancel()
	}
	for _, writes := range [][]controller.Write{
		{put("/ok", "1"), put("/ok", "2")},
		{put("/ok", ""), remove("/")},
		{put("/ok/below", ""), remove("/ok")},
		{{Key: "/ok", Ephemeral: true}},
	} {
		a.refuse(controller.Txn{Then: writes}, controller.ErrInvalidTxn)
	}
	a.wantAbsent("/ok")
}

func contextsEnd(t *testing.T, a, _ client) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, getErr := a.Get(ctx, "/k")
	_, listErr := a.List(ctx, "/k")
	_, commitErr := a.Commit(ctx, controller.Txn{Then: []controller.Write{put("/k", "")}})
	_, sessionErr := a.OpenSession(ctx, longSession)
	watchErr := a.Watch(ctx, "/k", func(controller.WatchEvent) {})
	for i, err := range []error{getErr, listErr, commitErr, sessionErr, watchErr} {
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s returned %v", []string{"Get", "List", "Commit", "OpenSession", "Watch"}[i], err)
		}
	}
}

const racers = 6

// race runs fn several times at once, on each client in turn.
func race(a, b client, fn func(ctx context.Context, store controller.Store, racer int) error) {
	a.t.Helper()
	ctx := a.context()
	errs := make([]error, racers)
	var running sync.WaitGroup
	for i := range racers {
		running.Go(func() { errs[i] = fn(ctx, []client{a, b}[i%2], i) })
	}
	running.Wait()
	a.check(errors.Join(errs...))
}

func createsSucceedOnce(t *testing.T, a, b client) {
	for round := range 5 {
		key := fmt.Sprintf("/topics%d/t", round)
		var wins, winner atomic.Int64
		race(a, b, func(ctx context.Context, store controller.Store, racer int) error {
			_, err := store.Commit(ctx, when(key, controller.Absent, put(key, strconv.Itoa(racer))))
			if err == nil {
				wins.Add(1)
				winner.Store(int64(racer))
			} else if !errors.Is(err, controller.ErrConflict) {
				return err
			}
			return nil
		})
		if wins.Load() != 1 {
			t.Fatalf("%d racers created %s", wins.Load(), key)
		}
		a.want(key, strconv.FormatInt(winner.Load(), 10))
	}
}

func incrementsLoseNothing(_ *testing.T, a, b client) {
	const each = 5
	race(a, b, func(ctx context.Context, store controller.Store, _ int) error {
		for done := 0; done < each; {
			entries, err := store.Get(ctx, "/count")
			if err != nil {
				return err
			}
			next := string(entries[0].Value) + "|"
			_, err = store.Commit(ctx, when("/count", entries[0].Version, put("/count", next), put("/copy", next)))
			if err == nil {
				done++
			} else if !errors.Is(err, controller.ErrConflict) {
				return err
			}
		}
		return nil
	})
	total := string(bytes.Repeat([]byte("|"), each*racers))
	a.want("/count", total)
	b.want("/copy", total)
}

func putsAllSucceed(t *testing.T, a, b client) {
	race(a, b, func(ctx context.Context, store controller.Store, racer int) error {
		_, err := store.Commit(ctx, controller.Txn{Then: []controller.Write{
			put("/new/parent/"+strconv.Itoa(racer), ""), put("/new/shared", ""), remove("/new/missing"),
		}})
		return err
	})
	if got := keysOf(a.list("/new/parent")); len(got) != racers {
		t.Fatalf("%d racers left %v", racers, got)
	}
}

// zombieIsFenced plays a controller that pauses, is replaced and then resumes,
// even with its session intact.
func zombieIsFenced(_ *testing.T, zombie, successor client) {
	const epoch, state = "/controller_epoch", "/brokers/topics/t/partitions/0/state"
	session := zombie.session(longSession)
	old := zombie.commit(when(epoch, controller.Absent, put(epoch, "1")))[0]
	zombie.commit(when(epoch, old, put(state, "leader 1")))

	current := successor.commit(when(epoch, successor.get(epoch).Version, put(epoch, "2")))[0]
	successor.commit(when(epoch, current, put(state, "leader 2")))

	claim := putEphemeral(session, "/controller", "zombie")
	claim.If = []controller.Condition{{Key: epoch, Version: old}}
	for _, txn := range []controller.Txn{
		when(epoch, old, put(state, "leader 1")), when(epoch, old, remove("/brokers")),
		when(epoch, old, put("/brokers/topics/u", "")), when(epoch, old, put(epoch, "2")), claim,
	} {
		zombie.refuse(txn, controller.ErrConflict)
	}
	successor.want(state, "leader 2")
	successor.wantAbsent("/brokers/topics/u", "/controller")
	successor.commit(when(epoch, current))
}
