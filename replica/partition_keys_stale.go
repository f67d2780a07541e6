package replica

import (
	"context"
	"errors"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// Stale reads.
//
// A record below the high watermark was committed, so it is always a true answer, however old. Finding none
// proves less. A replica that is refilling lacks records of any age. One that has crashed starts from the high
// watermark that it last saved, and compaction may have replaced a key's records below that with one above.
//
// So a replica calls a key absent only once it has been in the ISR, and its high watermark has reached what
// was then the end of its log.

var errAbsenceUnknown = errors.New("the replica has not caught up since it was opened or emptied, so it cannot tell whether the key is absent")

// LastStale returns a key's last record of those that this replica knows to be committed. It needs no
// leader, and passes over open transactions. If there is none, it gives [log.ErrNotFound], or another
// error until [Partition.HasBeenInSync].
func (p *Partition) LastStale(ctx context.Context, key []byte) (record.Record, error) {
	p.mu.Lock()
	l := p.log
	highWatermark := p.core.HighWatermark()
	epoch := p.core.State().LeaderEpoch
	hasBeenInSync := p.hasBeenInSyncLocked()
	p.mu.Unlock()
	if l == nil {
		return record.Record{}, p.wrap(storageError{errors.New("the log is not open")})
	}
	if err := l.IndexKeys(ctx); err != nil {
		return record.Record{}, p.handleLookupError(ctx, epoch, err)
	}
	rec, err := l.LastCommitted(key, highWatermark)
	if errors.Is(err, log.ErrNotFound) && (!hasBeenInSync || !p.HasBeenInSync()) { // it may have been emptied meanwhile
		return rec, p.wrap(errAbsenceUnknown)
	}
	return rec, p.handleLookupError(ctx, epoch, err)
}

// HasBeenInSync reports whether the replica has been in the ISR since its log was opened or emptied, and
// has learned that what it then held is committed. Until then it may miss records of any age.
func (p *Partition) HasBeenInSync() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.hasBeenInSyncLocked()
}

func (p *Partition) hasBeenInSyncLocked() bool {
	return p.log != nil && p.log == p.inSyncLog && p.core.HighWatermark() >= p.inSyncEnd
}

// noteInSyncLocked is called after each change of state.
func (p *Partition) noteInSyncLocked() {
	if p.log != nil && p.log != p.inSyncLog && p.core.InISR(p.m.cfg.ID) {
		p.inSyncLog = p.log
		p.inSyncEnd = p.log.EndOffset()
	}
}

// noteTruncatedLocked is called after a follower has truncated or emptied its log.
func (p *Partition) noteTruncatedLocked() {
	end := p.log.EndOffset()
	p.inSyncEnd = min(p.inSyncEnd, end)
	if end == p.log.StartOffset() && !p.core.InISR(p.m.cfg.ID) {
		p.inSyncLog = nil
	}
}
