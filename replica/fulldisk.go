package replica

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The disk counts as full from the first write that finds no room, or from when it says that
// it has none, until the reserve is whole again with room to spare. Meanwhile no record is
// written and no log created, so the logs take nothing of what the reserve releases.
//
// There are two exceptions, without which a full cluster could not be read. Each may use the
// reserve down to a number of pieces. The rest is for the broker's own files and its store.
const (
	// keptFromCatchUp limits a follower that takes records which cannot be committed without
	// it. No more come with acks=all, and an uncommitted tail keeps a segment from deletion.
	keptFromCatchUp = 11
	// keptFromJournal limits the groups' journal, which a consumer needs to join and commit.
	keptFromJournal = 5
	// keptFromRecords is for all other records.
	keptFromRecords = reserve.Pieces + 1
)

const (
	spaceCheckInterval = time.Second
	// reserveCheckInterval is how often a disk with plenty of room is searched for missing pieces.
	reserveCheckInterval = 30 * time.Second
)

// diskSpace knows whether the disk is full.
type diskSpace struct {
	reserve *reserve.Reserve
	broker  brokerkit.BrokerID
	dir     string
	logger  *slog.Logger

	state atomic.Pointer[spaceState]
	// announced is what the controller is to be told. It follows state.
	announced atomic.Pointer[spaceState]
	// refused is the size of the write of records that last found no room.
	refused atomic.Int64
}

// spaceState is immutable.
type spaceState struct {
	// full is nil while there is room.
	full    error
	changed chan struct{}
}

func newDiskSpace(cfg Config) *diskSpace {
	s := &diskSpace{broker: cfg.ID, dir: cfg.Dir, logger: cfg.Logger}
	s.reserve = reserve.New(cfg.FS, cfg.Dir, s.markFull)
	s.state.Store(&spaceState{changed: make(chan struct{})})
	return s
}

// full returns why the disk counts as full, or nil.
func (s *diskSpace) full() error { return s.state.Load().full }

// set reports whether it changed the disk between full and not.
func (s *diskSpace) set(full error) bool {
	old := s.state.Load()
	if (old.full == nil) == (full == nil) || !s.state.CompareAndSwap(old, &spaceState{full, make(chan struct{})}) {
		return false
	}
	close(old.changed)
	return true
}

func (s *diskSpace) markFull(cause error) {
	if s.set(s.explain(cause)) {
		s.logger.Error("the disk is full: the broker takes no records until there is room; delete a topic or records, lower a retention or move replicas away",
			"dir", s.dir, "err", cause)
	}
}

func (s *diskSpace) explain(cause error) error {
	return fmt.Errorf("the disk is full on broker %d: %w", s.broker, cause)
}

// checkAtStart is the first check. A disk that was full, or nearly is, must have the room that
// it would have needed without a restart.
func (s *diskSpace) checkAtStart() {
	refused := s.reserve.Refused()
	if refused > 0 || s.reserve.Low() {
		if err := s.reserve.Refill(max(refused, 1)); vfs.IsFull(err) {
			s.refused.Store(refused)
			s.markFull(err)
			return
		}
		s.reserve.NoteRefused(0)
	}
	s.check()
}

// check rebuilds the reserve, and decides whether the disk is full. Calls must not overlap.
func (s *diskSpace) check() {
	var spare int64
	if s.full() != nil {
		spare = max(s.refused.Load(), 1)
	}
	err := cmp.Or(s.reserve.Refill(spare), s.reserve.Exhausted())
	if vfs.IsFull(err) {
		s.markFull(err)
		return
	}
	if err != nil {
		s.logger.Warn("could not keep a reserve of disk space", "dir", s.dir, "err", err)
	}
	if spare > 0 && (err == nil || !s.reserve.Low()) && s.set(nil) {
		s.refused.Store(0)
		s.reserve.NoteRefused(0)
		s.logger.Info("the disk has room again", "dir", s.dir)
	}
}

// admit returns why the disk is full, unless the writer may use what the reserve holds.
func (s *diskSpace) admit(keep int) error {
	if full := s.full(); full != nil && s.reserve.Held() < keep {
		return full
	}
	return nil
}

// writeRecords calls write, which adds size bytes to a log, if they are admitted.
func (s *diskSpace) writeRecords(keep, size int, write func() error) error {
	if err := s.admit(keep); err != nil {
		return err
	}
	var err error
	if keep == keptFromRecords {
		err = write()
	} else {
		err = s.reserve.DoAbove(keep, write)
	}
	if !vfs.IsFull(err) {
		return err
	}
	s.refused.Store(int64(size))
	s.markFull(err)
	// Some file systems need room even to overwrite or sync, where nothing can be tried again.
	s.reserve.Release(reserve.Pieces - 1)
	s.reserve.NoteRefused(int64(size))
	return s.explain(err)
}

// watchSpace runs until the manager closes.
func (m *Manager) watchSpace() {
	m.background.Go(m.announceSpace)
	s := m.dir.space
	checked, fullPeers, savesDue := time.Now(), 0, 0
	for sleep(m.ctx, spaceCheckInterval) {
		// Commits may stop when a disk fills. After a crash, none would then make up for an
		// old watermark. The second save has those that were under way.
		was := fullPeers
		fullPeers = m.cluster.Load().fullPeers()
		if fullPeers > was {
			savesDue = 2
		}
		if savesDue > 0 {
			savesDue--
			m.saveCatalog()
		}

		if s.full() != nil {
			m.dir.pool.ApplyRetention(m.ctx)
		}
		if s.full() != nil || s.reserve.Low() || time.Since(checked) >= reserveCheckInterval {
			s.check()
			checked = time.Now()
		}
	}
}

// fullPeers counts the brokers whose disks are full, this one included.
func (c *cluster) fullPeers() (n int) {
	for _, peer := range c.peers {
		if peer.DiskFull {
			n++
		}
	}
	return n
}

func (p *Partition) isJournal() bool { return p.tp.Topic == topicname.Offsets }

// keptFromLeader returns how many pieces of the reserve the partition's own appends must leave.
func (p *Partition) keptFromLeader() int {
	if p.isJournal() {
		return keptFromJournal
	}
	return keptFromRecords
}

// checkAppendLocked is the core's check, with the cause if that is a full disk.
func (p *Partition) checkAppendLocked(epoch int32, commit bool) error {
	err := p.core.CheckAppend(epoch, commit)
	switch {
	case errors.Is(err, ErrStorage) && vfs.IsFull(p.cause):
		return storageError{p.cause}
	case err != nil && !errors.Is(err, ErrNotEnoughReplicas):
		return err
	case err != nil || commit && !p.isJournal():
		err = cmp.Or(p.core.CheckRoom(), err)
	}
	if full := p.m.dir.space.admit(p.keptFromLeader()); full != nil && err == nil {
		return storageError{full}
	}
	return err
}

// storeFetched appends a leader's batches, if there is room.
func (p *Partition) storeFetched(batches []byte) error {
	p.mu.Lock()
	needed := p.core.OutOfRoom()
	p.mu.Unlock()
	keep := keptFromRecords
	if needed {
		keep = min(p.keptFromLeader(), keptFromCatchUp)
	}
	return p.m.dir.space.writeRecords(keep, len(batches), func() error { return p.log.AppendAsFollower(batches) })
}

// withholds reports whether a follower is to be sent no records, since its disk is full.
func (p *Partition) withholds(follower brokerkit.BrokerID) bool {
	if !p.m.cluster.Load().peers[follower].DiskFull {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.Excluded(follower)
}
