package log

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Preallocation.
//
// Large writes that no sync follows are quicker if their disk blocks are allocated beforehand. The
// file's length does not change, so only the disk's free space shows it. The blocks are freed
// whenever padding would be removed.
const (
	minLargeWrite   = 32 << 10
	maxPreallocated = 8 << 20
)

// preallocate allocates blocks ahead, if that is called for, after a write of n bytes that the
// segment's size does not count yet.
func (a *appender) preallocate(active activeFile, n int64) {
	file, ok := active.file.(vfs.Reserver)
	if !ok || n < minLargeWrite || a.log.options().SyncRecords == 1 {
		return
	}
	now := time.Now()
	end := active.segment.Size + n
	a.largeWrites.add(now, n)
	if end+n <= a.preallocatedTo {
		return
	}
	length := a.allowedAhead(end, n, min(a.largeWrites.preallocBytes(now), maxPreallocated))
	if length == 0 {
		return
	}
	a.preallocatedTo = end + length
	if err := file.Reserve(end, length); err != nil {
		a.largeWrites = writeBurst{}
		a.preallocatedTo = 0
		if !errors.Is(err, errors.ErrUnsupported) {
			a.undoAhead(active, end)
		}
	}
}
