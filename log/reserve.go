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
	minLargeWrite   = 32 << 10
	maxPreallocated = 8 << 20
)

// preallocate follows a write of n bytes, as pad does. Writing must be held.
func (l *Log) preallocate(dirty *dirtyFile, n int64) {
	file, ok := dirty.file.(vfs.Reserver)
	if !ok || n < minLargeWrite || l.options().SyncRecords == 1 {
		return
	}
	now, end := time.Now(), dirty.segment.Size+n
	if l.largeWrites.add(now, n); end+n <= l.preallocatedTo {
		return
	}
	length := l.allowedAhead(end, n, min(l.largeWrites.preallocBytes(now), maxPreallocated))
	if length == 0 {
		return
	}
	l.preallocatedTo = end + length
	if err := file.Reserve(end, length); err != nil {
		if l.largeWrites, l.preallocatedTo = (writeBurst{}), 0; !errors.Is(err, errors.ErrUnsupported) {
			l.undoAhead(dirty, end)
		}
	}
}
