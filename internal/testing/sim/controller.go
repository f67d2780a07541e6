package sim

import (
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// term drives a controller's core as package controller does: in rounds that read,
// decide, store and only then tell. Any failure ends it.
type term struct {
	p     *process
	life  *session
	epoch int32
	id    int64
	// fenced is set once the store would refuse its writes.
	fenced bool

	core   *controllercore.Core
	stream controllercore.Stream
	polls  []waitingPoll // by broker id

	// busy is set during a round. Calls and news gather meanwhile.
	busy, news bool
	calls      []call
	alarm      time.Time
}

// call puts a request to the core, and returns what to do once that is stored.
type call func(core *controllercore.Core, now time.Time) (reply func())

type waitingPoll struct {
	controllercore.Poll
	storeVersion string
	deliver      func([]*controllercore.Delta)
}

// campaign tries to become the controller. With force it ignores the present one,
// as an elector that lets two win does.
func (p *process) campaign(force bool) {
	if p.life == nil || p.term != nil {
		return
	}
	w, t := p.w, &term{p: p, life: p.life, busy: true, polls: make([]waitingPoll, p.w.brokers+1)}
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
func (t *term) askStore(do func() bool, then func()) {
	ok := false
	t.p.askStore(func() { ok = do() }, func() {
		if !ok {
			t.end()
		} else if t.p.term == t {
			then()
		}
	}, t.end)
}

func (t *term) end() {
	if t.p.term == t {
		t.p.term = nil
	}
}

func (t *term) alert() {
	t.news = true
	t.round()
}

func (t *term) submit(c call) {
	t.calls = append(t.calls, c)
	t.round()
}

func (t *term) round() {
	if t.busy || t.p.term != t {
		return
	}
	if t.busy = true; !t.news {
		t.decide()
		return
	}
	t.news = false
	var values map[string][]byte
	t.askStore(func() bool { values = t.p.w.store.news(t); return true }, func() {
		t.core.Observe(t.p.w.now(), values)
		t.decide()
	})
}

func (t *term) decide() {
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
	if len(step.Writes)+len(step.Answers)+len(replies) == 0 && step.Delta == nil {
		t.rest()
		return
	}
	t.write(step.Writes, step.Answers, func() {
		if step.Last {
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
		t.rest()
	})
}

// write stores the groups in transactions of any size. With none, it still checks the fence.
func (t *term) write(groups [][]controllercore.Write, answers []controllercore.Answer, then func()) {
	w, n := t.p.w, len(groups)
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

// rest ends a round, and arranges for the next.
func (t *term) rest() {
	t.busy = false
	if t.news || len(t.calls) > 0 {
		t.round()
		return
	}
	now := t.p.w.now()
	if due, ok := t.core.Deadline(); ok && (!t.alarm.After(now) || due.Before(t.alarm)) {
		t.alarm = due
		t.p.after(due.Sub(now), t.round)
	}
}

// poll answers a broker as soon as the stream has something for it.
func (t *term) poll(poll waitingPoll) {
	slot := &t.polls[poll.From.ID]
	wait := func() {
		*slot = poll
		t.serve(slot)
	}
	if slot.From == poll.From {
		wait()
		return
	}
	t.submit(func(core *controllercore.Core, now time.Time) func() {
		core.CheckStoreVersion(poll.From, poll.storeVersion)
		core.Heard(now, poll.From)
		return wait
	})
}

func (t *term) serve(poll *waitingPoll) {
	if poll.deliver == nil {
		return
	}
	if deltas := t.stream.Serve(poll.Poll); len(deltas) > 0 {
		poll.deliver(deltas)
		poll.deliver = nil
	}
}

// askController sends a request to the broker that this one takes for the controller.
// Unless that refuses it, done runs here for each copy of the reply.
func (p *process) askController(ask func(core *controllercore.Core, now time.Time) (done func(), err error)) {
	p.toController(func(t *term) {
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

func (p *process) toController(handle func(*term)) {
	if p.controller == brokerkit.NoBroker {
		return
	}
	p.send(p.controller, func(q *process) {
		if q.term != nil {
			handle(q.term)
		}
	})
}
