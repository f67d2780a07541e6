// Package raft is a [controller.Store] that the brokers keep among themselves, so
// that a cluster needs no other server. Consensus is github.com/hashicorp/raft's.
//
// Every [Store] is a client, which finds the leader and sends it each call. A
// Store whose ID is among the voters also runs a voter: a copy of the metadata in
// a directory, served on a port of its own. Three voters outlast the loss of one.
// Any number of further brokers can be clients alone.
//
// A voter has two names. Its ID is the one that people use, usually its broker's.
// Its Raft id is drawn when its directory is made, so a voter that comes back with
// an empty disk is a new member to Raft. It cannot vote until it has copied the log,
// and then the leader removes its old Raft id and gives it the vote. A voter whose files are
// damaged, or are an older copy, sets them aside and comes back in the same way.
// If a majority lose their files, [Recover] restarts the cluster from one voter.
package raft

// The parts, from the top:
//
//	Store        store.go          the controller.Store methods; each makes a request of the client
//	client       client.go         finds the leader, and retries through elections
//	announcer    announcer.go      tells every voter which sessions this process owns
//	peers        peers*.go         connections to voters, with TLS and logins
//	server       server*.go        a voter's port
//	owners       owners.go         finds out that the owner of a session has died
//	voter        voter.go          restarts the node whenever its disk fails or is replaced
//	node         node.go           one run of hashicorp/raft, with transport.go and disk*.go beneath it
//	leadership   leader*.go        what a node does while it leads: requests, sessions and membership
//	state        state*.go         the keys and sessions that the log adds up to
//
// Raft assumes that a disk never forgets. progress.go, older_copy.go and diverged.go deal with one
// that does, and group.go and refounded.go with two Raft groups that claim the same cluster.
