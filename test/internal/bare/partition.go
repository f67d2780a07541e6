package bare

import (
	"os"
	"sort"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/log/record"
)

type partition struct {
	file *os.File

	mu sync.Mutex
	// ends holds where each batch ends, after a first entry of zeros.
	ends []end
	// Of ends, the first synced are on disk, and the first committed may be read.
	synced, committed int
	syncing           bool
	changed           sync.Cond
}

type end struct{ offset, position int64 }

func newPartition(name string) (*partition, error) {
	f, err := os.Create(name)
	p := &partition{file: f, ends: []end{{}}, synced: 1, committed: 1}
	p.changed.L = &p.mu
	return p, err
}

// append returns the number of ends that the batch brings the partition to.
func (p *partition) append(batch record.Batch) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at := p.ends[len(p.ends)-1]
	batch.SetBaseOffset(at.offset)
	_, err := p.file.WriteAt(batch, at.position)
	p.ends = append(p.ends, end{batch.LastOffset() + 1, at.position + int64(len(batch))})
	return len(p.ends), err
}

// sync shares one fdatasync among all who wait together.
func (p *partition) sync(upTo int) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.syncing && p.synced < upTo {
		p.changed.Wait()
	}
	if p.synced < upTo {
		p.syncing, upTo = true, len(p.ends)
		p.mu.Unlock()
		err = unix.Fdatasync(int(p.file.Fd()))
		p.mu.Lock()
		p.syncing, p.synced = false, upTo
		p.changed.Broadcast()
	}
	return err
}

func (p *partition) commit(upTo int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.committed = max(p.committed, upTo)
	p.changed.Broadcast()
}

// find waits for an offset to be committed, and returns the whole batches from there on
// that fit a size.
func (p *partition) find(offset int64, size int32) (position, n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.ends[p.committed-1].offset <= offset {
		p.changed.Wait()
	}
	position = p.ends[sort.Search(p.committed, func(i int) bool { return p.ends[i].offset > offset })-1].position
	last := sort.Search(p.committed, func(i int) bool { return p.ends[i].position > position+int64(size) }) - 1
	return position, p.ends[last].position - position
}
