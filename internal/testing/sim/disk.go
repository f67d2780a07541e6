package sim

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// disk is a broker's data directory.
type disk struct {
	id   string
	logs []*log // by partition, nil where there is none
	// epoch is the last broker epoch recorded, and stopped is set if that session ended cleanly.
	epoch   int64
	stopped bool
	// storeVersion is that of the last update applied.
	storeVersion string
}

func (m *machine) newDisk() {
	m.disks++
	m.disk = &disk{id: fmt.Sprintf("disk-%d-%d", m.id, m.disks), logs: make([]*log, m.w.partitions)}
}

// record is one offset's contents. No two that were produced have the same id.
type record struct{ epoch, id int32 }

// log is a partition's files. Like the real one, it makes every change but an
// append durable at once.
type log struct {
	lazy          bool
	start, synced int64
	records       []record // from start
	// savedWatermark is the high watermark as the data directory's catalog has it.
	savedWatermark int64
	// unreadable is set if the log is missing or damaged when it is next opened.
	unreadable bool
	// corruptions lists the records that are damaged.
	corruptions []corruption
	// reconciled is the index of the history in which the log last led or matched its leader's. Only
	// the oracle knows it. An epoch would not say, since a restore with no witness can lower epochs.
	reconciled int
}

func (l *log) StartOffset() int64 { return l.start }
func (l *log) EndOffset() int64   { return l.start + int64(len(l.records)) }

func (l *log) SafeOffset() int64 {
	if l.lazy {
		return l.EndOffset()
	}
	return l.synced
}

func (l *log) LastEpoch() int32 {
	if len(l.records) == 0 {
		return replicacore.NoEpoch
	}
	return l.records[len(l.records)-1].epoch
}

func (l *log) EndOfEpoch(epoch int32) replicacore.EpochEnd {
	n := len(l.records)
	for n > 0 && l.records[n-1].epoch > epoch {
		n--
	}
	if n > 0 {
		epoch = l.records[n-1].epoch
	}
	return replicacore.EpochEnd{Epoch: epoch, EndOffset: l.start + int64(n)}
}

func (l *log) at(offset int64) record { return l.records[offset-l.start] }

// read returns up to n records, and stops before a corrupted one. Later changes to the log do not
// affect the result.
func (l *log) read(from int64, n int) []record {
	rest := l.records[from-l.start : l.firstCorruptOffset(from)-l.start]
	return rest[:min(n, len(rest))]
}

func (l *log) truncate(end int64) {
	l.records = slices.Clip(l.records[:end-l.start])
	l.synced = end
}

func (l *log) reset(offset int64) {
	l.records = nil
	l.start = offset
	l.synced = offset
}

func (l *log) deleteBefore(start int64) {
	l.records = l.records[start-l.start:]
	l.start = start
	l.synced = max(l.synced, start)
}

func (l *log) String() string {
	return fmt.Sprintf("[%d, %d) synced to %d, last epoch %d", l.start, l.EndOffset(), l.synced, l.LastEpoch())
}
