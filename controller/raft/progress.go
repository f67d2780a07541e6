package raft

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// Raft counts on a voter's remembering its votes and what it has acknowledged. One whose files
// are replaced by an older copy does not, and cannot tell by itself. So the voters keep track of
// each other. Each message between them says how many transactions the sender's file has
// committed, a count that only grows, and each voter keeps the highest that it has seen of every
// other. If a voter's file had fewer when it was opened than were seen in an earlier run, it is
// an older copy. older.go says what follows.

// A progress is what a voter says of its file.
type progress struct {
	RaftID string `codec:"raft_id"`
	// Run is drawn each time the file is opened, and Opened is its count then.
	Run     string `codec:"run"`
	Opened  uint64 `codec:"opened"`
	Commits uint64 `codec:"commits"`
}

// predates reports whether p comes from a copy that is older than the file which gave seen.
func (p progress) predates(seen progress) bool {
	return p.RaftID == seen.RaftID && p.Run != seen.Run && p.Opened < seen.Commits
}

const (
	peersName = "peers"
	// maxPeerProgress bounds the Raft ids that are remembered. The least recently heard from goes first.
	maxPeerProgress = 32
)

// peersFile is the file peersName.
type peersFile struct {
	Voters []progress `codec:"voters"`
}

// A peerProgress keeps the others' progress. Losing its file loses only that knowledge.
type peerProgress struct {
	path string

	mu      sync.Mutex
	seen    []progress
	unsaved bool
}

func loadPeerProgress(dir string) *peerProgress {
	w := &peerProgress{path: filepath.Join(dir, peersName)}
	stored, _ := os.ReadFile(w.path)
	data, _ := unseal([]byte(peersName), stored)
	if doc, err := decode[peersFile](data); err == nil {
		w.seen = doc.Voters
	}
	return w
}

// observe notes p, or reports that it comes from an older copy. Earlier releases send none.
func (w *peerProgress) observe(p *progress) (older bool) {
	if p == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.IndexFunc(w.seen, func(seen progress) bool { return seen.RaftID == p.RaftID }); i >= 0 {
		seen := w.seen[i]
		if p.predates(seen) {
			return true
		}
		if p.Run == seen.Run && p.Commits <= seen.Commits {
			return false
		}
		w.seen = slices.Delete(w.seen, i, i+1)
	}
	w.seen = append(w.seen[max(0, len(w.seen)+1-maxPeerProgress):], *p)
	w.unsaved = true
	return false
}

// reject makes whatever has that Raft id an older copy from now on.
func (w *peerProgress) reject(raftID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = slices.DeleteFunc(w.seen, func(seen progress) bool { return seen.RaftID == raftID })
	w.seen = append(w.seen[max(0, len(w.seen)+1-maxPeerProgress):], progress{RaftID: raftID, Commits: math.MaxUint64})
	w.unsaved = true
}

func (w *peerProgress) all() []progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}

// save is not concurrent with itself.
func (w *peerProgress) save() error {
	w.mu.Lock()
	doc, unsaved := peersFile{Voters: slices.Clone(w.seen)}, w.unsaved
	w.unsaved = false
	w.mu.Unlock()
	if !unsaved {
		return nil
	}
	err := replaceFile(w.path, seal([]byte(peersName), encode(&doc)))
	if err != nil {
		w.mu.Lock()
		w.unsaved = true
		w.mu.Unlock()
	}
	return err
}
