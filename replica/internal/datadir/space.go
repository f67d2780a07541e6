package datadir

import (
	"cmp"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The disk counts as full from the first write that finds no room, or from when it says that
// it has none, until the reserve is whole again with room to spare. Meanwhile no record is
// written and no log created, so the logs take nothing of what the reserve releases.
//
// There are two exceptions, without which a full cluster could not be read. Each may use the
// reserve, but must leave some of its pieces, and these constants say how many. The rest is for the
// broker's own files and its store.
const (
	// KeptFromCatchUp is for a follower that takes records which cannot be committed without it.
	// They are few, since no more are accepted with acks=all, and while they are uncommitted their
	// segment cannot be deleted.
	KeptFromCatchUp = 11
	// KeptFromJournal is for the groups' journal, which a consumer needs in order to join and
	// commit.
	KeptFromJournal = 5
	// KeptFromRecords is for all other records. It is more than the reserve has, so they get none
	// of it.
	KeptFromRecords = reserve.Pieces + 1
)

// Space knows whether the disk is full.
type Space struct {
	reserve *reserve.Reserve
	broker  brokerkit.BrokerID
	dir     string
	logger  *slog.Logger

	state atomic.Pointer[spaceState]
	// announced is what the controller is to be told. It follows state, after a delay.
	announced atomic.Pointer[spaceState]
	// failedWriteBytes is the size of the write of records that last found no room.
	failedWriteBytes atomic.Int64
	limit            logLimit
}

// spaceState is immutable.
type spaceState struct {
	// full is nil while there is room.
	full    error
	changed chan struct{}
}

func newSpace(cfg Config) *Space {
	s := &Space{broker: cfg.ID, dir: cfg.Dir, logger: cfg.Logger}
	s.reserve = reserve.New(cfg.FS, cfg.Dir, s.markFull)
	s.state.Store(&spaceState{changed: make(chan struct{})})
	return s
}

// Full returns why the disk counts as full, or nil.
func (s *Space) Full() error { return s.state.Load().full }

// set reports whether it changed the disk between full and not.
func (s *Space) set(full error) bool {
	old := s.state.Load()
	if (old.full == nil) == (full == nil) || !s.state.CompareAndSwap(old, &spaceState{full, make(chan struct{})}) {
		return false
	}
	close(old.changed)
	return true
}

func (s *Space) markFull(cause error) {
	if s.set(s.fullError(cause)) {
		s.logger.Error("the disk is full: the broker takes no records until there is room; delete a topic or records, lower a retention or move replicas away",
			"dir", s.dir, "err", cause)
	}
}

func (s *Space) fullError(cause error) error {
	return fmt.Errorf("the disk is full on broker %d: %w", s.broker, cause)
}

// checkAtStart is the first check. If the disk was full when the broker stopped, or nearly is now,
// it counts as full until it has as much room as it would have needed without the restart.
func (s *Space) checkAtStart() {
	refused := s.reserve.Refused()
	if refused > 0 || s.reserve.Low() {
		if err := s.reserve.Refill(max(refused, 1)); vfs.IsFull(err) {
			s.failedWriteBytes.Store(refused)
			s.markFull(err)
			return
		}
		s.reserve.NoteRefused(0)
	}
	s.Check()
}

// Check rebuilds the reserve, and decides whether the disk is full. Calls must not overlap.
func (s *Space) Check() {
	var spare int64
	if s.Full() != nil {
		spare = max(s.failedWriteBytes.Load(), 1)
	}
	err := cmp.Or(s.limit.check(), s.reserve.Refill(spare), s.reserve.Exhausted())
	if vfs.IsFull(err) {
		s.markFull(err)
		return
	}
	if err != nil {
		s.logger.Warn("could not keep a reserve of disk space", "dir", s.dir, "err", err)
	}
	if spare > 0 && (err == nil || !s.reserve.Low()) && s.set(nil) {
		s.failedWriteBytes.Store(0)
		s.reserve.NoteRefused(0)
		s.logger.Info("the disk has room again", "dir", s.dir)
	}
}

// Admit returns nil if a writer that must leave keep pieces of the reserve may write. Otherwise it
// returns why the disk is full.
func (s *Space) Admit(keep int) error {
	if full := s.Full(); full != nil && s.reserve.Held() < keep {
		return full
	}
	return nil
}

// WriteRecords calls write, which adds size bytes to a log, if they are admitted.
func (s *Space) WriteRecords(keep, size int, write func() error) error {
	if err := s.Admit(keep); err != nil {
		return err
	}
	var err error
	if keep == KeptFromRecords {
		if err := s.limit.check(); err != nil {
			s.markFull(err)
			return s.fullError(err)
		}
		err = write()
	} else {
		err = s.reserve.DoAbove(keep, write)
	}
	if !vfs.IsFull(err) {
		s.AddLogBytes(int64(size))
		return err
	}
	s.failedWriteBytes.Store(int64(size))
	s.markFull(err)
	// Free one piece now. Some file systems need room even to overwrite or sync, and a failure
	// there cannot be retried.
	s.reserve.Release(reserve.Pieces - 1)
	s.reserve.NoteRefused(int64(size))
	return s.fullError(err)
}

// Announce publishes a result of [Space.Full] for [Space.Announced]. Calls must not overlap.
func (s *Space) Announce(full error) {
	if old := s.announced.Swap(&spaceState{full, make(chan struct{})}); old != nil {
		close(old.changed)
	}
}

// Announced returns what [Space.Announce] last published, and a channel that is closed when it
// is next called.
func (s *Space) Announced() (full bool, changed <-chan struct{}) {
	state := s.announced.Load()
	return state.full != nil, state.changed
}

// Watch is [Space.Full] with a channel that is closed when the disk fills or has room again.
func (s *Space) Watch() (changed <-chan struct{}, full error) {
	state := s.state.Load()
	return state.changed, state.full
}

// Low reports whether the disk has so little room that part of the reserve may have been released.
func (s *Space) Low() bool { return s.reserve.Low() }
