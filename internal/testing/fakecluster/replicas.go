package fakecluster

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A Disk is a broker's data directory, which survives its restarts.
type Disk struct {
	mu       sync.Mutex
	identity brokerkit.DirectoryIdentity
	logs     map[brokerkit.Removal]bool
	end      int64
}

// NewDisk returns an empty disk with a directory id of its own.
func NewDisk() *Disk {
	return &Disk{identity: brokerkit.DirectoryIdentity{DirectoryID: rand.Text()}, logs: map[brokerkit.Removal]bool{}}
}

// Identity implements [controller.Replicas].
func (d *Disk) Identity() brokerkit.DirectoryIdentity {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.identity
}

// Holds reports whether the disk has a log of that partition of that topic.
func (d *Disk) Holds(tp brokerkit.TopicPartition, id brokerkit.TopicID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.logs[brokerkit.Removal{TopicPartition: tp, TopicID: id}]
}

// SetEnd sets the end offset that is reported for every log.
func (d *Disk) SetEnd(offset int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end = offset
}

// Replicas is a fake [controller.Replicas]. It sends the controller the reports and ISR proposals
// that real replicas would, if every follower caught up at once. The disk's mutex guards it.
type Replicas struct {
	*Disk
	id   brokerkit.BrokerID
	node *controller.Node
	wake chan struct{}
	stop func()

	states        map[brokerkit.TopicPartition]brokerkit.PartitionState
	last          brokerkit.Update
	unsentReports []brokerkit.ReplicaReport
	lagging       []brokerkit.BrokerID
	failure       error
}

func newReplicas(id brokerkit.BrokerID, disk *Disk, node *controller.Node) *Replicas {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	r := &Replicas{Disk: disk, id: id, node: node, wake: make(chan struct{}, 1), stop: func() { cancel(); running.Wait() }}
	running.Go(func() { r.run(ctx) })
	return r
}

// Apply implements [controller.Replicas].
func (r *Replicas) Apply(_ context.Context, u brokerkit.Update) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure != nil {
		return r.failure
	}
	r.identity.ClusterID = u.ClusterID
	r.last = u
	if u.Full {
		r.states = map[brokerkit.TopicPartition]brokerkit.PartitionState{}
		r.unsentReports = nil
	}
	for _, removal := range u.Removals {
		delete(r.logs, removal)
		delete(r.states, removal.TopicPartition)
		r.unsentReports = append(r.unsentReports, brokerkit.ReplicaReport{
			TopicPartition: removal.TopicPartition, TopicID: removal.TopicID, Status: brokerkit.ReplicaRemoved,
		})
	}
	for _, s := range u.Partitions {
		r.states[s.TopicPartition] = s
		r.logs[brokerkit.Removal{TopicPartition: s.TopicPartition, TopicID: s.TopicID}] = true
		if s.Leader == brokerkit.NoBroker {
			r.unsentReports = append(r.unsentReports, brokerkit.ReplicaReport{
				TopicPartition: s.TopicPartition, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, Status: brokerkit.ReplicaIntact, EndOffset: r.end,
			})
		}
	}
	syncx.Signal(r.wake)
	return nil
}

// State returns a partition as it was last applied.
func (r *Replicas) State(tp brokerkit.TopicPartition) brokerkit.PartitionState {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.states[tp]
}

// LastUpdate returns the update that was last applied.
func (r *Replicas) LastUpdate() brokerkit.Update {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.last
}

// SetLagging names the followers that this broker, as leader, adds to no ISR.
func (r *Replicas) SetLagging(ids ...brokerkit.BrokerID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lagging = ids
	syncx.Signal(r.wake)
}

// FailWith makes every later Apply return err.
func (r *Replicas) FailWith(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failure = err
}

func (r *Replicas) run(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-r.wake:
		case <-retry:
		case <-r.node.Done():
			return
		case <-ctx.Done():
			return
		}
		var err error
		reports, proposals := r.takePending()
		if len(reports) > 0 {
			err = r.node.Report(ctx, reports)
		}
		if len(proposals) > 0 && err == nil {
			_, err = r.node.ProposeISR(ctx, proposals) // the stream brings the outcome
		}
		retry = nil
		if err != nil {
			retry = time.After(100 * time.Millisecond)
			r.mu.Lock()
			r.unsentReports = append(reports, r.unsentReports...)
			r.mu.Unlock()
		}
	}
}

// takePending returns the unsent reports, and a proposal for each ISR that this broker can expand.
func (r *Replicas) takePending() (reports []brokerkit.ReplicaReport, proposals []brokerkit.ISRProposal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range maps.Values(r.states) {
		if s.Leader != r.id {
			continue
		}
		p := brokerkit.ISRProposal{TopicPartition: s.TopicPartition, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, PartitionEpoch: s.PartitionEpoch}
		for _, id := range s.Replicas {
			peer, live := r.last.Peers[id]
			if slices.Contains(s.ISR, id) || live && !peer.ShuttingDown && !slices.Contains(r.lagging, id) {
				p.ISR = append(p.ISR, brokerkit.ISRMember{ID: id, Epoch: peer.Epoch})
			}
		}
		if len(p.ISR) > len(s.ISR) {
			proposals = append(proposals, p)
		}
	}
	reports = r.unsentReports
	r.unsentReports = nil
	return reports, proposals
}
