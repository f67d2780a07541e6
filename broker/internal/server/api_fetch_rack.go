package server

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/replica"
)

// A consumer that names its rack reads from a replica there (KIP-392). It first asks the leader,
// which checks its offset and answers with the follower to use. It returns to the leader when the
// follower refuses it, and every few minutes.

// followerReadFormat is the first format in which every broker serves consumers as a follower.
const followerReadFormat = 2

// sendBackPause slows a consumer whom the leader goes on sending here, until it learns better.
const sendBackPause = 100 * time.Millisecond

// brokersInRack returns the brokers to which this one may send the consumer: none if it is itself in
// the consumer's rack.
func (f *fetch) brokersInRack() (ids []brokerkit.BrokerID) {
	if f.Rack == "" || !f.server.limits.RackAwareFetch {
		return nil
	}
	md := f.server.Node.Metadata()
	if self, _ := md.Broker(f.server.ID); self.Rack == f.Rack || md.Format < followerReadFormat {
		return nil
	}
	for _, b := range md.Brokers {
		if _, reachable := f.from.endpoint(b); reachable && b.Rack == f.Rack {
			ids = append(ids, b.ID)
		}
	}
	return ids
}

// sendBackToLeader names the leader as the replica to read from, if this broker has refused a consumer
// that may have been sent here. After the error alone, franz-go would stay for half an hour.
func (f *fetch) sendBackToLeader(r *fetchResult) {
	if f.Rack == "" || r.errorCode != kerr.NotLeaderForPartition.Code && r.errorCode != kerr.KafkaStorageError.Code {
		return
	}
	hints := leaderHints{from: f.from}
	id, _ := hints.leaderOf(f.server.Node.Metadata(), f.ref(r.Cursor))
	if leader := brokerkit.BrokerID(id); leader != brokerkit.NoBroker && leader != f.server.ID {
		r.follower = &leader
		f.sentBack = true
	}
}

// readPartition reads from a leader, or for a consumer with a rack from a follower too. If the
// consumer should go to a follower, it names that in r and reads no records.
func (f *fetch) readPartition(partition *replica.Partition, r *fetchResult, req replica.ReadRequest) (replica.ReadResult, error) {
	r.follower = nil
	if len(f.inRack) > 0 {
		if id, found := partition.FollowerToRead(req.Offset, f.inRack); found {
			req.MaxBytes = 0
			req.AtLeastOne = false
			got, err := partition.Read(req)
			if err == nil && got.Diverging == nil {
				r.follower = &id
			}
			return got, err
		}
	}
	got, err := partition.Read(req)
	if f.mayReadFollower() && errors.Is(err, replica.ErrNotLeader) {
		return partition.ReadAsFollower(req)
	}
	return got, err
}

// debuggingReplica is the replica id with which kafka-replica-verification reads every replica.
const debuggingReplica = -2

func (f *fetch) mayReadFollower() bool {
	isDebugging := f.ReplicaID == debuggingReplica || f.ReplicaState.ID == debuggingReplica
	return f.Version >= 11 && (f.Rack != "" || isDebugging)
}
