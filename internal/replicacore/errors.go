package replicacore

import "errors"

// The reasons for which a replica refuses a request. Package replica exports and
// documents them.
var (
	ErrNotLeader                    = errors.New("not the partition's leader")
	ErrFencedEpoch                  = errors.New("leader epoch is older than the broker's")
	ErrUnknownEpoch                 = errors.New("leader epoch is newer than the broker's")
	ErrNotEnoughReplicas            = errors.New("too few in-sync replicas")
	ErrNotEnoughReplicasAfterAppend = errors.New("too few in-sync replicas after the append")
	ErrOffsetNotAvailable           = errors.New("the new leader's high watermark has not caught up")
	ErrStorage                      = errors.New("storage failure")
)

// The reasons for which a leader refuses a follower.
var (
	ErrNotReplica  = errors.New("not a replica of the partition")
	ErrStaleBroker = errors.New("broker epoch is from an earlier registration")
)
