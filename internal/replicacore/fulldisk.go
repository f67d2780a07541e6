package replicacore

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// A follower whose disk is full cannot catch up, so a leader does not wait for it to. What
// the leader does depends on whether the rest of the ISR makes up min.insync.replicas.
//
// If it does, the follower is dropped as soon as it is behind, and joins again only once it
// has room. Until there is a write it stays, since it has every record.
//
// If it does not, the partition is out of room: dropping the follower would let nothing more
// be committed. The follower stays in the ISR however long it lags, or joins as any other
// does. It is still sent records, since its reserve may hold those that were under way, and
// produces that wait for a commit are told why there may be none.

func (r *Replica) diskFull(id brokerkit.BrokerID) bool { return r.env.Peers[id].DiskFull }

// OutOfRoom reports whether nothing can be committed without a follower whose disk is full.
func (r *Replica) OutOfRoom() bool {
	anyFull := false
	withRoom := 0
	for _, id := range r.state.Replicas {
		if id != r.state.Leader && r.diskFull(id) {
			anyFull = true
		} else if r.InISR(id) {
			withRoom++
		}
	}
	return anyFull && withRoom < r.minISR()
}

// ExcludedForFullDisk reports whether a follower's disk is full, and the partition can do without it.
// A leader sends it no records.
func (r *Replica) ExcludedForFullDisk(id brokerkit.BrokerID) bool {
	return r.diskFull(id) && !r.OutOfRoom()
}

// CheckRoom returns an error if the followers' full disks keep records from being committed.
func (r *Replica) CheckRoom() error {
	if !r.OutOfRoom() {
		return nil
	}
	return r.diskFullError(ErrNotEnoughReplicas)
}

func (r *Replica) updateDiskFullErr() {
	r.leader.diskFullErr = nil
	if r.OutOfRoom() {
		r.leader.diskFullErr = r.diskFullError(ErrNotEnoughReplicasAfterAppend)
	}
}

func (r *Replica) diskFullError(class error) error {
	var full []brokerkit.BrokerID
	for _, id := range r.state.Replicas {
		if r.diskFull(id) {
			full = append(full, id)
		}
	}
	return fmt.Errorf("%w: the disk is full on brokers %v, and min.insync.replicas is %d", class, full, r.minISR())
}

// stalledAtLatest reports whether a leader that is out of room knows that no earlier leader had a
// higher watermark. The usual proof is that its own has reached the start of its epoch, but while
// commits are stalled it may never.
func (r *Replica) stalledAtLatest() bool {
	// A member of the ISR has every committed record. Nothing follows from the end of any other
	// replica, which may have lost some. The leader may not yet have heard that a member has lost
	// its log, so the end counts only if a full disk holds it at exactly the watermark.
	return r.OutOfRoom() && r.watermark > r.log.StartOffset() && slices.ContainsFunc(r.leader.followers, func(f *followerProgress) bool {
		return r.InISR(f.id) && r.diskFull(f.id) && f.safe == r.watermark
	})
}
