package raft

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
)

// Raft counts on a voter's remembering its votes and what it has acknowledged. One whose files
// are replaced by an older copy does not, and cannot tell by itself. So the voters keep track of
// each other. Each message between them says how many transactions the sender's file has
// committed, a count that only grows, and each voter keeps the highest that it has seen of every
// other. If a voter's file had fewer when it was opened than were seen in an earlier run, it is
// an older copy. older_copy.go says what follows.
//
// Counts alone cannot order two histories. After every voter has been restored, a disk from before
// the restore has seen more of the others than they now have. So each voter also notes its era: when
// it last started and found itself in a majority with a leader. A file of an earlier era than was seen
// is an older copy, whatever its count. And a voter that is told it is one, by a peer that has not seen
// its present era, knows that the cluster has gone on without that peer, and rejects the peer instead.

// A progress is what a voter says of its file.
type progress struct {
	RaftID string `codec:"raft_id"`
	// Run is drawn each time the file is opened, and Opened is its count then.
	Run     string `codec:"run"`
	Opened  uint64 `codec:"opened"`
	Commits uint64 `codec:"commits"`
	// Era is in milliseconds on the voter's own clock, or zero if it is not known.
	Era int64 `codec:"era,omitempty"`
}

const (
	// resumed, as Opened, has the others begin the count afresh.
	resumed = math.MaxUint64
	// rejected, as Commits, makes any file with that Raft id an older copy.
	rejected = math.MaxUint64
)

// predates reports whether p comes from a copy that is older than the file which gave seen.
func (p progress) predates(seen progress) bool {
	if p.RaftID != seen.RaftID || p.Run == seen.Run || p.Opened == resumed {
		return false
	}
	return p.Opened < seen.Commits || p.Era != 0 && p.Era < seen.Era
}

const (
	peersName = "peers"
	// maxPeerProgress bounds the Raft ids that are remembered. The least recently heard from goes first.
	maxPeerProgress = 32
)

// peersFile is the file peersName.
type peersFile struct {
	Voters []progress `codec:"voters"`
	// Era is this voter's own.
	Era int64 `codec:"era,omitempty"`
}

// A peerTracker keeps the others' progress. Losing its file loses only that knowledge.
type peerTracker struct {
	path string

	mu      sync.Mutex
	seen    []progress
	unsaved bool
	// Only savedEra is told to others, or a crash would make the file look like an older copy.
	era, savedEra int64
}

func loadPeerTracker(dir string) *peerTracker {
	w := &peerTracker{path: filepath.Join(dir, peersName)}
	stored, _ := os.ReadFile(w.path)
	data, _ := verifyChecksum([]byte(peersName), stored)
	if doc, err := decode[peersFile](data); err == nil {
		w.seen = doc.Voters
		w.era, w.savedEra = doc.Era, doc.Era
	}
	return w
}

// observe notes p, or reports that it comes from an older copy. Earlier releases send none.
func (w *peerTracker) observe(p *progress) (older bool) {
	if p == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	latest := *p
	if i := slices.IndexFunc(w.seen, func(seen progress) bool { return seen.RaftID == p.RaftID }); i >= 0 {
		seen := w.seen[i]
		if p.predates(seen) {
			return true
		}
		if p.Run == seen.Run && p.Commits <= seen.Commits && p.Era <= seen.Era {
			return false
		}
		if p.Run == seen.Run { // messages may arrive out of order
			latest.Commits = max(p.Commits, seen.Commits)
			latest.Era = max(p.Era, seen.Era)
		}
		w.seen = slices.Delete(w.seen, i, i+1)
	}
	w.seen = append(w.seen[max(0, len(w.seen)+1-maxPeerProgress):], latest)
	w.unsaved = true
	return false
}

// reject makes whatever has that Raft id an older copy from now on.
func (w *peerTracker) reject(raftID string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = slices.DeleteFunc(w.seen, func(seen progress) bool { return seen.RaftID == raftID })
	w.seen = append(w.seen[max(0, len(w.seen)+1-maxPeerProgress):], progress{RaftID: raftID, Commits: rejected})
	w.unsaved = true
}

// beginEra is called at most once in a run.
func (w *peerTracker) beginEra(now time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.era = max(w.era+1, now.UnixMilli())
	w.unsaved = true
}

func (w *peerTracker) eras() (present, saved int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.era, w.savedEra
}

func (w *peerTracker) all() []progress {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}

// save is not concurrent with itself.
func (w *peerTracker) save() error {
	w.mu.Lock()
	doc, unsaved := peersFile{Voters: slices.Clone(w.seen), Era: w.era}, w.unsaved
	newEra := w.era != w.savedEra
	w.unsaved = false
	w.mu.Unlock()
	if !unsaved {
		return nil
	}
	err := replaceFile(w.path, withChecksum([]byte(peersName), encode(&doc)))
	if err == nil && newEra {
		err = boltfile.SyncDir(filepath.Dir(w.path))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.unsaved = true
		return err
	}
	w.savedEra = doc.Era
	return nil
}
