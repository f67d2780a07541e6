package raft

import (
	"slices"
	"strconv"
	"strings"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A raftMember is one server of Raft's configuration.
//
// Its Raft id is ID-RANDOM, and its address there is RAFTID@HOST:PORT. The library
// records a vote by the candidate's address and allows no two alike, so a voter and
// its successor on the same port must differ in that too.
type raftMember struct {
	Voter
	raftID string
	// learner is set while it receives the log but has no vote.
	learner bool
}

func (s raftMember) server() hraft.Server {
	return hraft.Server{ID: hraft.ServerID(s.raftID), Address: hraft.ServerAddress(s.raftID + "@" + s.Addr)}
}

func memberOf(s hraft.Server) raftMember {
	number, _, _ := strings.Cut(string(s.ID), "-")
	id, _ := strconv.ParseInt(number, 10, 32)
	_, addr, _ := strings.Cut(string(s.Address), "@")
	return raftMember{Voter: Voter{ID: brokerkit.BrokerID(id), Addr: addr}, raftID: string(s.ID), learner: s.Suffrage != hraft.Voter}
}

// raftMembers is a configuration, with later additions last.
type raftMembers []raftMember

// members returns the latest configuration, which may not be committed.
func (n *node) members() raftMembers {
	return slicex.Map(n.raft.GetConfiguration().Configuration().Servers, memberOf)
}

func (all raftMembers) find(raftID string) (raftMember, bool) {
	i := slices.IndexFunc(all, func(s raftMember) bool { return s.raftID == raftID })
	if i < 0 {
		return raftMember{}, false
	}
	return all[i], true
}

// of returns the members with one voter id. There are two while a new disk replaces an old one.
func (all raftMembers) of(id brokerkit.BrokerID) raftMembers {
	return slices.DeleteFunc(slices.Clone(all), func(s raftMember) bool { return s.ID != id })
}
