package controller

import (
	"context"

	"github.com/brokerkit/brokerkit"
)

// VoterLister is an optional interface of a [Store] that is replicated among voters of its own, as
// Raft's is. A broker uses it to tell operators of them.
type VoterLister interface {
	// ListVoters returns the voters in order of id. It fails without a majority.
	ListVoters(ctx context.Context) ([]VoterStatus, error)
}

// VoterStatus is one of a store's voters, as their leader sees it.
type VoterStatus struct {
	ID   brokerkit.BrokerID
	Addr string
	// Joining is set while it copies the store, and has no vote yet.
	Leader, Joining, Reachable bool
	// Identity is new each time that it starts with an empty disk.
	Identity string
	// Entries is the length of its log, and Term that of the last entry, if it is reachable.
	Entries, Term int64
}
