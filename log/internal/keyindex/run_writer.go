package keyindex

import (
	"errors"
	"math/rand/v2"
	"os"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// syncedEntries is the size from which an index's files are synced. A smaller one is as quick to
// build again after a power failure.
const syncedEntries = 4 * MaxMemtableEntries

// runWriter writes entries that are in order.
type runWriter struct {
	run               Run
	directory, blocks bufferedWriter
	// bucket is the one being filled, and ended counts those before it.
	bucket bucket
	ended  int64
}

// writeRun makes a run of the entries that fill adds, which are at most those of the extent. After an
// error, no file is left.
func writeRun(dir segment.Dir, extent Extent, fill func(*runWriter) error) (Run, error) {
	w := &runWriter{run: Run{Extent: extent, ID: rand.Uint64(), Buckets: bucketsFor(extent.Entries)}}
	if extent.Entries == 0 {
		return w.run, nil
	}
	name := dir.Join(w.run.Name())
	file, err := dir.FS.Open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return Run{}, err
	}
	w.run.Entries = 0
	w.directory = bufferedWriter{file: file}
	w.blocks = bufferedWriter{file: file, position: w.run.blockPosition(0)}
	if err = fill(w); err == nil {
		err = w.finish()
	}
	if err == nil && w.run.Entries >= syncedEntries {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		_ = dir.RemoveFile(name) // If it stays, RemoveOthers will have it.
		return Run{}, err
	}
	return w.run, nil
}

func (w *runWriter) add(e Entry) error {
	number, _ := w.run.bucketOf(e.Hash)
	if err := w.endBucketsBefore(number); err != nil {
		return err
	}
	w.bucket.add(e.Hash)
	w.blocks.pending = e.appendTo(w.blocks.pending)
	w.run.Entries++
	if w.run.Entries%blockEntries != 0 {
		return nil
	}
	w.endBlock()
	return w.blocks.flushIfFull()
}

func (w *runWriter) endBucketsBefore(number int64) error {
	for ; w.ended < number; w.ended++ {
		be.PutUint32(w.bucket[bucketSumAt:], w.run.bucketSum(w.ended, &w.bucket))
		w.directory.pending = append(w.directory.pending, w.bucket[:]...)
		w.bucket = bucket{}
		be.PutUint32(w.bucket[:], uint32(w.run.Entries))
		if err := w.directory.flushIfFull(); err != nil {
			return err
		}
	}
	return nil
}

func (w *runWriter) endBlock() {
	pending := w.blocks.pending
	w.blocks.pending = be.AppendUint32(pending, w.run.blockSum((w.run.Entries-1)/blockEntries, pending[len(pending)-blockSumAt:]))
}

func (w *runWriter) finish() error {
	if used := w.run.Entries % blockEntries; used > 0 {
		w.blocks.pending = append(w.blocks.pending, make([]byte, (blockEntries-used)*entrySize)...)
		w.endBlock()
	}
	if err := w.endBucketsBefore(w.run.Buckets); err != nil {
		return err
	}
	return errors.Join(w.directory.flush(), w.blocks.flush())
}

// bufferedWriter writes one part of a file in order. pending holds the bytes that belong at position.
type bufferedWriter struct {
	file     vfs.File
	position int64
	pending  []byte
}

func (w *bufferedWriter) flushIfFull() error {
	if len(w.pending) < bufferSize {
		return nil
	}
	return w.flush()
}

func (w *bufferedWriter) flush() error {
	_, err := w.file.WriteAt(w.pending, w.position)
	w.position += int64(len(w.pending))
	w.pending = w.pending[:0]
	return err
}
