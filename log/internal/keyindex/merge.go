package keyindex

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// maxRunEntries bounds the time and the spare disk that one merge takes.
	maxRunEntries = 1 << 26
	// maxMergedRuns bounds its descriptors and buffers.
	maxMergedRuns = 8
)

// DueForMerge returns adjacent runs that should become one, or nil. A run is merged once those after
// it have as many entries. So the number of runs, and the number of times that an entry is
// written, both grow as the logarithm of the number of entries.
func DueForMerge(runs []Run) []Run {
	for i, oldest := range runs {
		var newer int64
		for j := i + 1; j < min(len(runs), i+maxMergedRuns) && runs[j].From == runs[j-1].To; j++ {
			newer += runs[j].Entries
			if oldest.Entries+newer > maxRunEntries {
				break
			}
			if newer >= oldest.Entries {
				return runs[i : j+1]
			}
		}
	}
	return nil
}

// Merge writes one run in place of adjacent ones, whose files it leaves.
func Merge(ctx context.Context, dir segment.Dir, runs []Run) (Run, error) {
	extent := Extent{Span: segment.Span{From: runs[0].From, To: runs[len(runs)-1].To}}
	var readers []*runReader
	for _, run := range runs {
		extent.Entries += run.Entries
		extent.LogBytes += run.LogBytes
		if run.Entries == 0 {
			continue
		}
		file, err := dir.FS.Open(dir.Join(run.Name()), os.O_RDONLY)
		if err != nil {
			return Run{}, run.classify(err)
		}
		defer file.Close()
		r := &runReader{run: run, file: file, buffer: make([]byte, min(bufferSize, run.blockBytes()))}
		if more, err := r.advance(ctx); err != nil {
			return Run{}, err
		} else if more {
			readers = append(readers, r)
		}
	}
	return writeRun(dir, extent, func(w *runWriter) error { return mergeInto(ctx, w, readers) })
}

// mergeInto takes readers in order of their runs' offsets, each at its first entry.
func mergeInto(ctx context.Context, w *runWriter, readers []*runReader) error {
	for len(readers) > 0 {
		least := 0
		for i, r := range readers {
			if r.entry.Hash < readers[least].entry.Hash {
				least = i
			}
		}
		if err := w.add(readers[least].entry); err != nil {
			return err
		}
		if more, err := readers[least].advance(ctx); err != nil {
			return err
		} else if !more {
			readers = slices.Delete(readers, least, least+1)
		}
	}
	return nil
}

// runReader goes through the entries of a run in order.
type runReader struct {
	run    Run
	file   vfs.File
	buffer []byte
	entry  Entry
	// next is the number of the entry after that one.
	next int64
}

// advance moves to the next entry within the run's span, and reports whether there is one.
func (r *runReader) advance(ctx context.Context) (bool, error) {
	for ; r.next < r.run.Entries; r.next++ {
		number, slot := r.next/blockEntries, r.next%blockEntries
		position := number * blockSize
		block := r.buffer[position%bufferSize:]
		if slot == 0 && position%bufferSize == 0 {
			length := min(bufferSize, r.run.blockBytes()-position)
			if err := errors.Join(ctx.Err(), readFull(r.file, block[:length], r.run.blockPosition(number))); err != nil {
				return false, r.run.classify(err)
			}
		}
		if slot == 0 {
			if err := r.run.verifyBlock(number, block); err != nil {
				return false, err
			}
		}
		r.entry = decodeEntry(block[slot*entrySize:])
		if contains(r.run.Span, r.entry.Offset) {
			r.next++
			return true, nil
		}
	}
	return false, nil
}

func readFull(file io.ReaderAt, p []byte, position int64) error {
	n, err := file.ReadAt(p, position)
	switch {
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return errShortFile
	}
	return err
}
