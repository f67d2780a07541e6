package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// machine is the part of a broker that survives a crash.
type machine struct {
	w     *world
	id    brokerkit.BrokerID
	disk  *disk
	disks int
	// process is nil while the broker is down.
	process *process
	// lastEpoch is the broker epoch of its newest registration.
	lastEpoch int64
	// full is set while its disk has no room.
	full bool
}

// process is one run of a broker: its membership, its replicas and perhaps a term
// as controller.
type process struct {
	*machine
	dead        bool
	pausedUntil time.Duration
	// diskFailed is set after an I/O error, and cleared only by a restart.
	diskFailed bool
	stopping   bool

	// session is nil between registrations.
	session *session
	tries   int
	// registeredAs is the broker epoch of its last registration. recorded is set once it has written
	// an epoch to its disk.
	registeredAs int64
	recorded     bool
	controller   brokerkit.BrokerID
	term         *controllerTerm

	follower *controllercore.StreamReader
	polling  retryLoop
	listing  retryLoop
	// reportingDisk runs while the cluster's metadata is wrong about whether the disk is full.
	reportingDisk retryLoop
	// applied is the last update.
	applied  brokerkit.Update
	replicas []*replica // by partition, nil where there is none
}

func (m *machine) start() {
	if m.process != nil {
		return
	}
	m.w.tracef("broker %d starts", m.id)
	p := &process{machine: m, controller: brokerkit.NoBroker, follower: controllercore.NewStreamReader(m.id), replicas: make([]*replica, m.w.partitions)}
	m.process = p
	p.register()
}

func (p *process) after(d time.Duration, do func()) { p.w.schedule(d, p, do) }

// die ends the process. What it has written stays in the kernel's cache.
func (p *process) die() {
	p.dead = true
	p.process = nil
}

// caller identifies the broker to the controller, with the epoch of the last update that it
// applied.
func (p *process) caller() controllercore.Caller {
	return controllercore.Caller{ID: p.id, Epoch: p.applied.BrokerEpoch}
}

func (p *process) register() {
	p.session = nil
	p.term = nil
	p.tries++
	try := p.tries
	var sess *session
	p.askStore(func() { sess = p.w.store.register(p, try) }, func() {
		if sess == nil {
			p.after(requestTimeout, p.register)
			return
		}
		p.session = sess
		p.follower.Registered(sess.Epoch)
		p.heartbeat(sess)
	}, p.register)
}

// heartbeat keeps a session alive, and stands in for the watches that a broker keeps.
func (p *process) heartbeat(sess *session) {
	if p.session != sess {
		return
	}
	p.after(heartbeatInterval, func() { p.heartbeat(sess) })
	s := p.w.store
	var live, storeChanged bool
	var holder *session
	var epoch int32
	p.askStore(func() {
		live = s.live(sess)
		holder = s.controllerSession
		epoch = s.epoch
		storeChanged = len(s.changed) > 0
		if live {
			sess.lastHeartbeat = p.w.clock
		}
	}, func() {
		switch {
		case p.session != sess:
			return
		case !live:
			p.w.note("registered again", "broker %d", p.id)
			p.register()
			return
		case holder == nil || holder == sess:
			p.campaign(false)
		}
		switch t := p.term; {
		case t == nil || t.core == nil:
		case t.epoch < epoch && p.w.chance(0.5): // a zombie may be slow to notice
			t.end()
		case storeChanged:
			t.onStoreChange()
		}
		if holder != nil && (holder.ID != p.controller || p.polling.round == 0) {
			p.controller = holder.ID
			p.poll()
		}
	}, func() {})
}

// poll follows the metadata stream.
func (p *process) poll() {
	latest := p.polling.begin(p, longPoll, p.poll)
	if p.session == nil {
		return
	}
	poll := p.follower.Poll()
	version := p.disk.storeVersion
	p.toController(func(t *controllerTerm) {
		t.poll(waitingPoll{poll, version, func(deltas []*controllercore.Delta) {
			t.p.reply(p, func() {
				// A real broker never reads the reply to a poll that it has given up. Here it does, to
				// test the reader, except for a full image that was served on an outdated store version.
				outdated := deltas[0].Full && version != p.disk.storeVersion
				for _, d := range deltas {
					if outdated {
						break
					}
					if update, ok := p.follower.Accept(d); ok {
						p.apply(update)
					} else {
						p.w.stats["delta refused"]++
					}
				}
				if latest() {
					p.poll()
				}
			})
		}})
	})
}

// apply does with an update what replica.Manager does.
func (p *process) apply(u brokerkit.Update) {
	p.applied = u
	p.disk.storeVersion = u.StoreVersion
	p.reportDisk()
	for _, removal := range u.Removals {
		p.w.note("replica removed", "%s from broker %d", removal.TopicPartition, p.id)
		p.stopReplica(removal.Partition)
		p.disk.logs[removal.Partition] = nil
		p.report(brokerkit.ReplicaReport{TopicPartition: removal.TopicPartition, TopicID: removal.TopicID, Status: brokerkit.ReplicaRemoved})
	}
	for i, r := range p.replicas {
		named := slices.ContainsFunc(u.Partitions, func(s brokerkit.PartitionState) bool { return int(s.Partition) == i })
		if u.Full && !named {
			p.stopReplica(int32(i))
		} else if r != nil {
			r.configure()
		}
	}
	for _, state := range u.Partitions {
		if p.replicas[state.Partition] == nil {
			p.expectLog(state)
			p.open(state.Partition)
		}
		p.replicas[state.Partition].apply(state, u.Full)
	}
	if u.Full {
		p.listUnassigned()
	}
}

func (p *process) stopReplica(partition int32) {
	if r := p.replicas[partition]; r != nil {
		r.applyEffects(r.core.Stop())
		p.replicas[partition] = nil
	}
}

// report confirms that a replica was removed, and retries until the controller acknowledges it.
func (p *process) report(report brokerkit.ReplicaReport) {
	from := p.caller()
	heard := false
	p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		return func() { heard = true }, core.Report(now, from, []brokerkit.ReplicaReport{report})
	})
	p.after(requestTimeout, func() {
		if !heard {
			p.report(report)
		}
	})
}

// shutDown hands leadership over, if the controller answers in time, and stops cleanly.
func (p *process) shutDown(then func()) {
	p.stopping = true
	stop := func() {
		p.disk.stopped = p.disk.stopped || p.recorded && !slices.ContainsFunc(p.replicas, func(r *replica) bool {
			return r != nil && r.core.Status() != brokerkit.ReplicaIntact
		})
		for _, r := range p.replicas {
			if r != nil && r.log != nil {
				r.log.synced = r.log.EndOffset()
				r.log.savedWatermark = r.core.HighWatermark()
			}
		}
		sess := p.session
		p.askStore(func() { p.w.store.close(sess) }, nil, nil)
		p.die()
		then()
	}
	from := p.caller()
	p.askController(func(core *controllercore.Core, now time.Time) (func(), error) {
		return func() {
			p.w.note("controlled shutdown", "broker %d", p.id)
			p.after(p.w.upTo(500*time.Millisecond), stop)
		}, core.Shutdown(now, from)
	})
	p.after(time.Second, stop)
}
