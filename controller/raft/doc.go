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
// an empty disk is a stranger to Raft. It cannot vote until it has copied the log,
// and then the leader puts it in its former self's place. A voter whose files are
// damaged, or are an older copy, sets them aside and comes back in the same way.
// If a majority lose their files, [Recover] restarts the cluster from one voter.
package raft
