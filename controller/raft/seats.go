package raft

import (
	"slices"
	"strconv"
	"strings"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit"
)

// A seat is one server of Raft's configuration.
//
// Its Raft id is ID-RANDOM, and its address there is RAFTID@HOST:PORT. The library
// records a vote by the candidate's address and allows no two alike, so a voter and
// its successor on the same port must differ in that too.
type seat struct {
	Voter
	raftID string
	// learner is set while it receives the log but has no vote.
	learner bool
}

func (s seat) server() hraft.Server {
	return hraft.Server{ID: hraft.ServerID(s.raftID), Address: hraft.ServerAddress(s.raftID + "@" + s.Addr)}
}

func seatOf(s hraft.Server) seat {
	number, _, _ := strings.Cut(string(s.ID), "-")
	id, _ := strconv.ParseInt(number, 10, 32)
	_, addr, _ := strings.Cut(string(s.Address), "@")
	return seat{Voter: Voter{ID: brokerkit.BrokerID(id), Addr: addr}, raftID: string(s.ID), learner: s.Suffrage != hraft.Voter}
}

// seats is a configuration, with later additions last.
type seats []seat

// seats returns the latest configuration, which may not be committed.
func (n *node) seats() seats {
	return convert(n.raft.GetConfiguration().Configuration().Servers, seatOf)
}

func (all seats) find(raftID string) (seat, bool) {
	i := slices.IndexFunc(all, func(s seat) bool { return s.raftID == raftID })
	if i < 0 {
		return seat{}, false
	}
	return all[i], true
}

// of returns the seats of one voter, which has two while it replaces its former self.
func (all seats) of(id brokerkit.BrokerID) seats {
	return slices.DeleteFunc(slices.Clone(all), func(s seat) bool { return s.ID != id })
}
