package sim

import (
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// controllerTerm is one broker's time as controller. It drives the core as package controller does,
// in rounds: read the store, decide, write the store, and only then reply and publish. Any failure
// ends the term.
type controllerTerm struct {
	p       *process
	session *session
	epoch   int32
	id      int64
	// fenced is set once the store would refuse its writes.
	fenced bool

	core   *controllercore.Core
	stream controllercore.Stream
	polls  []waitingPoll // by broker id

	// busy is set during a round. Calls and changes in the store wait for the next.
	busy, storeChanged bool
	calls              []call
	timerAt            time.Time
}

// call puts a request to the core, and returns what to do once that is stored.
type call func(core *controllercore.Core, now time.Time) (reply func())

type waitingPoll struct {
	controllercore.Poll
	storeVersion string
	deliver      func([]*controllercore.Delta)
}

// campaign tries to become the controller. With force it ignores the present one, like a faulty
// elector that lets two brokers win.
func (p *process) campaign(force bool) {
	if p.session == nil || p.term != nil {
		return
	}
	w := p.w
	t := &controllerTerm{p: p, session: p.session, busy: true, polls: make([]waitingPoll, p.w.brokers+1)}
	p.term = t
	var keys map[string][]byte
	t.askStore(func() bool { keys = w.store.raiseEpoch(t, force); return keys != nil }, func() {
		var err error
		t.core, err = controllercore.Load(controllercore.Config{
			ID: p.id, Epoch: t.epoch, TermID: t.id, ClusterID: "sim", Format: w.format, Settings: w.settings,
			NewTopicID: func() brokerkit.TopicID { return topicID },
		}, w.now(), keys)
		if err != nil {
			w.failf("broker %d cannot load the store: %w", p.id, err)
			return
		}
		w.note("controller elected", "broker %d, controller epoch %d", p.id, t.epoch)
		p.controller = p.id
		t.decide()
	})
}

// askStore goes on with then if do reports success in time, and otherwise ends the term.
func (t *controllerTerm) askStore(do func() bool, then func()) {
	ok := false
	t.p.askStore(func() { ok = do() }, func() {
		if !ok {
			t.end()
		} else if t.p.term == t {
			then()
		}
	}, t.end)
}

func (t *controllerTerm) end() {
	if t.p.term == t {
		t.p.term = nil
	}
}

func (t *controllerTerm) onStoreChange() {
	t.storeChanged = true
	t.startRound()
}

func (t *controllerTerm) submit(c call) {
	t.calls = append(t.calls, c)
	t.startRound()
}

func (t *controllerTerm) startRound() {
	if t.busy || t.p.term != t {
		return
	}
	t.busy = true
	if !t.storeChanged {
		t.decide()
		return
	}
	t.storeChanged = false
	var values map[string][]byte
	t.askStore(func() bool { values = t.p.w.store.readChanges(t); return true }, func() {
		t.core.Observe(t.p.w.now(), values)
		t.decide()
	})
}

func (t *controllerTerm) decide() {
	w := t.p.w
	t.core.Tick(w.now())
	var replies []func()
	for _, c := range t.calls {
		replies = append(replies, c(t.core, w.now()))
	}
	t.calls = nil
	if err := t.core.Check(); err != nil {
		w.failf("controller %d: %w", t.p.id, err)
	}
	step := t.core.Flush()
	if len(step.Writes)+len(step.WriteBacks)+len(replies) == 0 && step.Delta == nil {
		t.endRound()
		return
	}
	t.write(step.Writes, step.WriteBacks, func() {
		if step.EndsTerm {
			w.note("restore noticed", "controller epoch %d", t.epoch)
			t.end()
			return
		}
		if step.Delta != nil {
			t.stream.Publish(step.Delta)
			for id := range t.polls {
				t.serve(&t.polls[id])
			}
		}
		for _, reply := range replies {
			reply()
		}
		t.endRound()
	})
}

// write stores the groups of writes in transactions of random size. Even with no writes, it checks
// that the term is not fenced.
func (t *controllerTerm) write(groups [][]controllercore.Write, answers []controllercore.WriteBack, then func()) {
	w := t.p.w
	n := len(groups)
	if n > 1 {
		n = 1 + w.rng.IntN(n)
	}
	t.askStore(func() bool {
		if n > 0 && t.p.term != t && !t.fenced {
			w.note("write landed after its term", "controller epoch %d", t.epoch)
		}
		if n < len(groups) {
			return w.store.commit(t, groups[:n], nil)
		}
		return w.store.commit(t, groups, answers)
	}, func() {
		if n < len(groups) {
			t.write(groups[n:], answers, then)
		} else {
			then()
		}
	})
}

// endRound ends a round, and arranges for the next.
func (t *controllerTerm) endRound() {
	t.busy = false
	if t.storeChanged || len(t.calls) > 0 {
		t.startRound()
		return
	}
	now := t.p.w.now()
	if due, ok := t.core.Deadline(); ok && (!t.timerAt.After(now) || due.Before(t.timerAt)) {
		t.timerAt = due
		t.p.after(due.Sub(now), t.startRound)
	}
}

// poll answers a broker as soon as the stream has something for it.
func (t *controllerTerm) poll(poll waitingPoll) {
	slot := &t.polls[poll.From.ID]
	wait := func() {
		*slot = poll
		t.serve(slot)
	}
	if slot.From == poll.From && !t.stream.NeedsVersionCheck(poll.storeVersion) {
		wait()
		return
	}
	t.submit(func(core *controllercore.Core, now time.Time) func() {
		core.CheckStoreVersion(poll.From, poll.storeVersion)
		core.NoteContact(now, poll.From)
		return wait
	})
}

func (t *controllerTerm) serve(poll *waitingPoll) {
	if poll.deliver == nil {
		return
	}
	if deltas := t.stream.Serve(poll.Poll); len(deltas) > 0 {
		poll.deliver(deltas)
		poll.deliver = nil
	}
}

// askController sends a request to the broker that p believes is the controller. Unless the request
// is refused, done runs in p for each copy of the reply that arrives.
func (p *process) askController(ask func(core *controllercore.Core, now time.Time) (done func(), err error)) {
	p.toController(func(t *controllerTerm) {
		t.submit(func(core *controllercore.Core, now time.Time) func() {
			done, err := ask(core, now)
			return func() {
				if err == nil && done != nil {
					t.p.reply(p, done)
				}
			}
		})
	})
}

func (p *process) toController(handle func(*controllerTerm)) {
	if p.controller == brokerkit.NoBroker {
		return
	}
	p.send(p.controller, func(q *process) {
		if q.term != nil {
			handle(q.term)
		}
	})
}
