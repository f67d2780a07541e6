package replica

import (
	"errors"
	"log/slog"
	"syscall"

	"github.com/brokerkit/brokerkit/log"
)

// failLocked takes the replica offline until a restart, because its disk has failed.
func (p *Partition) failLocked(cause error) {
	effects := p.core.Fail()
	if effects == 0 {
		return
	}
	p.storageErr = cause
	p.m.events.Log(slog.LevelError, "a log's disk has failed: the replica is offline until the broker restarts", "", "partition", p.tp, "err", cause)
	p.applyEffectsLocked(effects)
}

// handleLogErrorLocked takes an error that the leader of an epoch had from its log. It gives up
// leadership if the log has failed. It also does so if another replica can take over, and either
// the disk is at fault or the damage is more than copies of batches can repair. A full disk is no
// failure: it works again once there is room.
func (p *Partition) handleLogErrorLocked(epoch int32, cause error) {
	switch {
	case p.core.CheckLeader(epoch) != nil:
	case p.log.Err() != nil:
		p.failLocked(p.log.Err())
	case errors.Is(cause, log.ErrCorrupt):
		effects := p.core.Damaged(epoch)
		if p.storageErr == nil {
			p.storageErr = cause
			p.m.events.Log(slog.LevelError, "a log is damaged: it leads only until another replica is in sync, or unclean elections are enabled", "",
				"partition", p.tp, "still_leading", p.core.Leading(), "err", cause)
		}
		p.applyEffectsLocked(effects)
	case (errors.Is(cause, syscall.EIO) || errors.Is(cause, syscall.EROFS)) && p.core.HasOtherInSyncReplica():
		p.failLocked(cause)
	}
}

// handleReadError acts on an error from reading a view, and returns the error to give the reader.
func (p *Partition) handleReadError(v leaderView, err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.handleReadErrorLocked(v.epoch, err)
}

func (p *Partition) handleReadErrorLocked(epoch int32, err error) error {
	located, err := p.explainDamageLocked(err)
	if !located {
		p.handleLogErrorLocked(epoch, err)
	}
	return p.wrapLog(err)
}
