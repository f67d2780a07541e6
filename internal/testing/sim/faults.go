package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// chooseFaults leaves some kinds of fault out of each run, so that the rest coincide more often.
func (w *world) chooseFaults() {
	for _, fault := range []func(){
		w.kill, w.cutPower, w.cutPower, w.blackout, w.destroy, w.failDisk, w.pause, w.shutDown,
		w.cutLink, w.cutLink, w.isolate, w.expireSession, w.forceControllerElection, w.reassign, w.reassign, w.elect, w.rollBack, w.restoreStore,
		w.corruptBatch, w.fillDisk,
	} {
		if w.chance(0.6) {
			w.faults = append(w.faults, fault)
		}
	}
}

func (w *world) injectFaults() {
	if !w.faultsOff && len(w.faults) > 0 {
		pick(w, w.faults...)()
		w.after(w.upTo(pick(w, 30*time.Millisecond, w.faultGap, w.faultGap)), w.injectFaults)
	}
}

// faultDuration returns how long a fault lasts, which may be shorter or longer than the timeouts.
func (w *world) faultDuration() time.Duration {
	return w.upTo(pick(w, 200*time.Millisecond, 3*time.Second))
}

// pickBroker returns a random broker, with a bias towards leaders.
func (w *world) pickBroker() *machine {
	if leader := pick(w, w.oracles...).state.Leader; leader != brokerkit.NoBroker && w.chance(0.3) {
		return w.machine(leader)
	}
	return pick(w, w.machines...)
}

// inProcess picks a broker and, if it is running, runs do in it as soon as it is not paused.
func (w *world) inProcess(do func(*process)) {
	if p := w.pickBroker().process; p != nil {
		p.after(0, func() { do(p) })
	}
}

func (w *world) inReplica(do func(*replica)) {
	w.inProcess(func(p *process) {
		if r := pick(w, p.replicas...); r != nil {
			do(r)
		}
	})
}

// crash stops a broker for a while.
func (w *world) crash(m *machine) {
	if m.process != nil {
		m.process.die()
		w.after(w.faultDuration(), m.start)
	}
}

func (w *world) kill() {
	m := w.pickBroker()
	w.note("kill", "broker %d", m.id)
	w.crash(m)
}

func (w *world) cutPower() { w.powerOff(w.pickBroker()) }

func (w *world) blackout() {
	if w.chance(0.3) {
		w.stats["blackout"]++
		for _, m := range w.machines {
			w.powerOff(m)
		}
	}
}

func (w *world) powerOff(m *machine) {
	w.note("power cut", "broker %d", m.id)
	w.crash(m)
	for i, l := range m.disk.logs {
		if l == nil || l.synced == l.EndOffset() {
			continue
		}
		l.truncate(l.synced + w.rng.Int64N(l.EndOffset()-l.synced))
		w.note("unsynced records lost", "broker %d, %s: %v", m.id, w.oracles[i], l)
		if l.lazy {
			w.oracles[i].recordDataLoss(m, true)
		}
	}
}

// destroy wipes a broker's disk, or makes one of its logs unreadable.
func (w *world) destroy() { w.destroyOn(w.pickBroker()) }

func (w *world) destroyOn(m *machine) {
	if w.chance(0.4) && !w.restoring() {
		w.note("disk wiped", "broker %d", m.id)
		w.crash(m)
		m.newDisk()
		for _, o := range w.oracles {
			o.recordDataLoss(m, false)
		}
	} else if o := pick(w, w.oracles...); m.disk.logs[o.partition] != nil {
		w.note("log damaged", "broker %d, %s", m.id, o)
		w.crash(m)
		m.disk.logs[o.partition].unreadable = true
		o.recordDataLoss(m, false)
	}
}

// destroyProposedFollower destroys a follower's log just as it is proposed for the ISR, and delays
// the proposal meanwhile. Independent faults seldom do both. A trace calls this an ambush.
func (w *world) destroyProposedFollower(leader *replica) {
	proposal, ok := leader.core.Proposal()
	if !ok || w.faultsOff || !w.chance(w.ambushes) || leader.p.controller == brokerkit.NoBroker {
		return
	}
	for _, member := range proposal.ISR {
		if !leader.core.InISR(member.ID) {
			w.note("ambush", "broker %d", member.ID)
			w.network[leader.p.id][leader.p.controller] = w.clock + w.upTo(2*time.Second)
			w.after(0, func() {
				w.destroyOn(w.machine(member.ID))
				w.store.close(w.store.sessions[member.ID])
			})
			return
		}
	}
}

// failDisk gives a running replica an I/O error, or a leader a corrupt batch.
func (w *world) failDisk() {
	w.inReplica(func(r *replica) {
		if r.core.Leading() && w.chance(0.5) {
			w.note("leader found damage", "broker %d, %s", r.p.id, r.oracle)
			r.log.unreadable = true
			r.oracle.recordDataLoss(r.p.machine, false)
			r.applyEffects(r.core.Damaged(replicacore.NoEpoch))
			return
		}
		w.note("disk failed", "broker %d, %s", r.p.id, r.oracle)
		r.p.diskFailed = true
		r.applyEffects(r.core.Fail())
		r.p.after(w.faultDuration(), func() { w.crash(r.p.machine) })
	})
}

func (w *world) pause() {
	if p := w.pickBroker().process; p != nil {
		p.pausedUntil = w.clock + w.faultDuration()
		w.note("pause", "broker %d until %v", p.id, p.pausedUntil)
	}
}

func (w *world) shutDown() {
	w.inProcess(func(p *process) {
		p.shutDown(func() { w.after(w.faultDuration(), p.start) })
	})
}

// cutLink disconnects a broker from another or from the store, in one direction or both.
func (w *world) cutLink() {
	a := w.pickBroker().id
	b := brokerkit.BrokerID(w.rng.IntN(w.brokers + 1))
	until := w.clock + w.faultDuration()
	if w.chance(0.5) {
		a, b = b, a
	}
	w.network[a][b] = until
	if w.chance(0.5) {
		w.note("one-way partition", "%d to %d until %v", a, b, until)
		return
	}
	w.note("two-way partition", "%d and %d until %v", a, b, until)
	w.network[b][a] = until
}

// isolate splits the brokers and the store into two sides.
func (w *world) isolate() {
	side := w.rng.IntN(1 << len(w.network))
	until := w.clock + w.faultDuration()
	w.note("two-way partition", "set %b until %v", side, until)
	for a := range w.network {
		for b := range w.network {
			if side>>a&1 != side>>b&1 {
				w.network[a][b] = until
			}
		}
	}
}

func (w *world) expireSession() {
	m := w.pickBroker()
	w.note("session expired", "broker %d", m.id)
	w.store.close(w.store.sessions[m.id])
}

func (w *world) forceControllerElection() { w.inProcess(func(p *process) { p.campaign(true) }) }

// admin sends a request from some broker, once.
func (w *world) admin(ask func(core *controllercore.Core, now time.Time)) {
	w.inProcess(func(p *process) {
		p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
			ask(core, now)
			return nil, nil
		})
	})
}

// reassign starts, redirects or cancels a reassignment.
func (w *world) reassign() {
	move := controllercore.Reassignment{TopicPartition: pick(w, w.oracles...).topicPartition()}
	if w.chance(0.8) {
		move.Replicas = w.someBrokers(pick(w, w.replicas, w.replicas, w.replicas, 1, 2, 3))
	}
	w.admin(func(core *controllercore.Core, now time.Time) {
		core.Reassign(now, []controllercore.Reassignment{move})
	})
}

func (w *world) someBrokers(n int) []brokerkit.BrokerID {
	var ids []brokerkit.BrokerID
	for _, i := range w.rng.Perm(w.brokers)[:n] {
		ids = append(ids, w.machines[i].id)
	}
	return slices.Clip(ids)
}

func (w *world) elect() {
	w.admin(func(core *controllercore.Core, now time.Time) { core.ElectLeaders(now, false, nil) })
}

// runRetention runs retention on one replica after another, as long as the faults last.
func (w *world) runRetention() {
	if !w.faultsOff && w.retentionGap > 0 {
		w.inReplica((*replica).applyRetention)
		w.after(w.upTo(w.retentionGap), w.runRetention)
	}
}
