package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// rollBack copies a broker's directory, while the broker runs or once it has stopped, and puts
// the copy back later. Often the other brokers stop too, so that the one with the old copy may be the first to start.
func (w *world) rollBack() {
	m := w.pickBroker()
	take := func() {
		kind := "hot copy put back"
		older := m.disk.clone()
		if m.process == nil {
			kind = "cold copy put back"
		}
		w.tracef("the directory of broker %d is copied", m.id)
		w.after(w.upTo(3*time.Second), func() { w.restoreDirectory(m, older, kind) })
	}
	p := m.process
	if p == nil || w.chance(0.6) {
		take()
		return
	}
	p.after(0, func() {
		p.shutDown(func() {
			take()
			w.after(w.upTo(200*time.Millisecond), m.start)
		})
	})
}

func (w *world) restoreDirectory(m *machine, older *disk, kind string) {
	if w.faultsOff || w.restoring() {
		return
	}
	w.note(kind, "broker %d", m.id)
	w.crash(m)
	m.disk = older
	for _, o := range w.oracles {
		o.recordDataLoss(m, true)
	}
	if w.chance(0.5) {
		return
	}
	for _, other := range w.machines {
		if p := other.process; p != nil && w.chance(0.5) {
			p.after(w.upTo(200*time.Millisecond), func() { p.shutDown(func() { w.after(w.faultDuration(), other.start) }) })
		} else {
			w.crash(other)
		}
	}
}

// clone returns what copying the files would give, which includes what is not yet synced.
func (d *disk) clone() *disk {
	c := *d
	c.logs = slices.Clone(d.logs)
	for i, l := range c.logs {
		if l != nil {
			c.logs[i] = l.clone()
		}
	}
	return &c
}

func (l *log) clone() *log {
	c := *l
	c.records = slices.Clone(l.records)
	c.synced = l.EndOffset()
	return &c
}

// recordEpoch does what a node does with its directory as it registers. The write may fail.
func (p *process) recordEpoch(r *controllercore.Registration) {
	d := p.disk
	r.Epoch = max(r.Epoch, d.epoch+1, p.registeredAs+1, p.w.now().UnixMilli())
	r.MinISR = p.w.minISR
	r.FoundEpoch = d.epoch
	if p.registeredAs != 0 {
		r.CleanEpoch = p.registeredAs
	} else if d.stopped {
		r.CleanEpoch = d.epoch
	}
	if p.w.faultsOff || !p.w.chance(0.05) {
		d.epoch = r.Epoch
		d.stopped = false
		p.recorded = true
	}
	r.RecordedEpoch = d.epoch
	p.registeredAs = r.Epoch
}
