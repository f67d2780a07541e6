package raft

import (
	"bytes"
	"errors"

	hraft "github.com/hashicorp/raft"
)

// Raft takes two entries with the same index and term for the same entry. That stops being true
// when every voter is restored from a backup: they go through the same terms again, and write other
// entries in them. If a disk from the abandoned history then returns, Raft would append to its log
// as if it matched, and the voter would hold other metadata than the rest without anyone knowing.
//
// The voters usually find such a disk by comparing their progress (see progress.go). As a last
// check, the leader sends with each append the checksum of the entry before it. A follower whose
// log contradicts the leader's stops taking part, and refills like any older copy.

var errDiverged = errors.New("its log is from another history than the leader's")

// checksumBefore returns the checksum of the entry that an append follows, or nil if the log lacks it.
func (n *node) checksumBefore(req *hraft.AppendEntriesRequest) []byte {
	var prev hraft.Log
	if req.PrevLogEntry == 0 || n.disk.GetLog(req.PrevLogEntry, &prev) != nil || prev.Term != req.PrevLogTerm {
		return nil
	}
	return entryChecksum(&prev)
}

// checkHistory returns [errDiverged] if an append shows that this voter's log is from another
// history than its leader's. The voter then counts as an older copy.
func (n *node) checkHistory(req *raftRequest) error {
	if req.Append == nil || isHeartbeat(req.Append) || req.Append.Term < n.raft.CurrentTerm() {
		return nil
	}
	diverged := req.PrevChecksum != nil && n.contradicts(req.Append.PrevLogEntry, req.Append.PrevLogTerm, req.PrevChecksum)
	last := n.raft.LastIndex()
	for _, l := range req.Append.Entries {
		diverged = diverged || l.Index <= last && n.contradicts(l.Index, l.Term, entryChecksum(l))
	}
	if !diverged {
		return nil
	}
	n.abandoned.Store(true)
	if n.disk.setOlder(true) {
		n.cfg.Logger.Error("raft: the voter's log is from another history than the leader's, so it does not vote with it")
	}
	return errDiverged
}

// contradicts reports whether this voter's log has an entry that Raft could not have left beside
// the leader's: another of the same term, or one of another term that has been applied.
func (n *node) contradicts(index, term uint64, checksum []byte) bool {
	applied := n.raft.AppliedIndex() // first, since an entry that is not yet applied may be replaced
	var own hraft.Log
	if n.disk.GetLog(index, &own) != nil || n.disk.err() != nil {
		return false
	}
	if own.Term != term {
		return index <= applied
	}
	return !bytes.Equal(entryChecksum(&own), checksum)
}
