package log

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Large writes that no sync follows are quicker if their blocks are allocated beforehand.
// The file's length does not change, so only the disk's free space shows a reservation.
// It is given back whenever padding would be.
const (
	minBulkWrite = 32 << 10
	maxReserved  = 8 << 20
)

// reserve follows a write of n bytes, as pad does. Writing must be held.
func (l *Log) reserve(dirty *dirtyFile, n int64) {
	file, ok := dirty.file.(vfs.Reserver)
	if !ok || n < minBulkWrite || l.options().SyncRecords == 1 {
		return
	}
	now, end := time.Now(), dirty.segment.Size+n
	if l.bulk.note(now, n); end+n <= l.reserved {
		return
	}
	length := l.claimAhead(end, n, min(l.bulk.earned(now), maxReserved))
	if length == 0 {
		return
	}
	l.reserved = end + length
	if err := file.Reserve(end, length); err != nil {
		if l.bulk, l.reserved = (streak{}), 0; !errors.Is(err, errors.ErrUnsupported) {
			l.giveBack(dirty, end)
		}
	}
}
