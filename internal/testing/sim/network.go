package sim

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// storeID is the store's address on the network. Broker ids start at one.
const storeID brokerkit.BrokerID = 0

// network holds, by sender and receiver, the time until which a link is cut.
type network [][]time.Duration

func newNetwork(brokers int) network {
	n := make(network, brokers+1)
	for i := range n {
		n[i] = make([]time.Duration, brokers+1)
	}
	return n
}

// latency returns how long a message takes, or false if it never arrives.
func (w *world) latency(from, to brokerkit.BrokerID) (time.Duration, bool) {
	switch {
	case from == to || w.faultsOff:
	case w.network[from][to] > w.clock:
		return 0, false
	case w.chance(w.loss):
		w.stats["message lost"]++
		return 0, false
	case w.chance(w.delay):
		w.stats["message delayed"]++
		return w.upTo(pick(w, 100*time.Millisecond, 100*time.Millisecond, 3*time.Second)), true
	}
	return w.upTo(8 * time.Millisecond), true
}

// transmit takes a message between brokers, perhaps more than once.
func (w *world) transmit(from, to brokerkit.BrokerID, arrive func()) {
	if d, ok := w.latency(from, to); ok {
		w.after(d, arrive)
		if !w.faultsOff && w.chance(w.repeat) {
			w.stats["message repeated"]++
			w.after(d+w.upTo(pick(w, 20*time.Millisecond, 3*time.Second)), arrive)
		}
	}
}

// send delivers a request to whichever process has the address when it arrives.
func (p *process) send(to brokerkit.BrokerID, handle func(*process)) { p.w.deliver(p.id, to, handle) }

func (w *world) deliver(from, to brokerkit.BrokerID, handle func(*process)) {
	w.transmit(from, to, func() {
		if q := w.machine(to).process; q != nil {
			q.after(0, func() { handle(q) })
		}
	})
}

// reply delivers an answer to the process that asked, and never to a later process of that broker.
func (p *process) reply(to *process, handle func()) {
	p.w.transmit(p.id, to.id, func() { to.after(0, handle) })
}

// askStore runs do in the store, and then either done or, if no reply comes in time,
// failed. In that case do may have run, may never run, or may yet run.
func (p *process) askStore(do, done, failed func()) {
	w := p.w
	settled := false
	settle := func(with func()) func() {
		return func() {
			if !settled {
				settled = true
				with()
			}
		}
	}
	p.after(requestTimeout, settle(failed))
	if d, ok := w.latency(p.id, storeID); ok {
		w.after(d, func() {
			do()
			if d, ok := w.latency(storeID, p.id); ok {
				p.after(d, settle(done))
			}
		})
	}
}

// retryLoop repeats a call: at once after its reply, and after a timeout without one.
type retryLoop struct{ round int }

// end stops the repeating.
func (l *retryLoop) end() { l.round++ }

// begin starts a round, which ends any other. It returns a function that reports
// whether this round is still the latest.
func (l *retryLoop) begin(p *process, timeout time.Duration, again func()) (latest func() bool) {
	l.round++
	round := l.round
	latest = func() bool { return l.round == round }
	p.after(timeout, func() {
		if latest() {
			again()
		}
	})
	return latest
}
