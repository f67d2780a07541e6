package keyindex

import (
	"cmp"
	"fmt"
	"io"
	"math/bits"
	"os"
	"sort"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// File is a run's file, ready to be searched. It holds no descriptor. If the file cannot be mapped,
// as when the disk is not the operating system's, each search opens it.
type File struct {
	dir     segment.Dir
	mapping *zerocopy.Mapping
}

// Open opens a run that has entries.
func Open(dir segment.Dir, run Run) (File, error) {
	file, err := dir.FS.Open(dir.Join(run.Name()), os.O_RDONLY)
	if err != nil {
		return File{}, run.classify(err)
	}
	defer file.Close()
	if osFile := vfs.OSFile(file); osFile != nil {
		if mapping, err := zerocopy.Map(osFile); err == nil {
			return File{dir, mapping}, nil
		}
	}
	return File{dir: dir}, nil
}

// Close frees the mapping, if there is one.
func (f File) Close() error {
	if f.mapping == nil {
		return nil
	}
	return f.mapping.Close()
}

// Search returns the entries of the file's run that match, in dst's memory.
func (f File) Search(dst []Entry, run Run, q Query) (found []Entry, err error) {
	q.Offsets = Overlap(q.Offsets, run.Span)
	s := searcher{run: run, verified: -1}
	if f.mapping != nil {
		err = f.mapping.View(func(data []byte) {
			s.mapped = data
			found = s.search(dst[:0], q)
		})
	} else {
		var file vfs.File
		if file, err = f.dir.FS.Open(f.dir.Join(run.Name()), os.O_RDONLY); err == nil {
			defer file.Close()
			s.file = file
			found = s.search(dst[:0], q)
		}
	}
	if err = cmp.Or(err, s.err); err != nil {
		return nil, run.classify(err)
	}
	return found, nil
}

// searcher reads a run's entries, from its mapping or else its file.
//
// It finds its way by entries that it has not verified, and then verifies the two between which it
// ends. Since the run was written in order, that is enough: damage elsewhere can change nothing but
// the way there.
type searcher struct {
	run    Run
	mapped []byte
	file   io.ReaderAt
	// buffer holds the bytes at position buffered, unless it is nil.
	buffer   []byte
	buffered int64
	// verified is the number of the last block that was verified.
	verified int64
	// err is the first error. After it, entries mean nothing.
	err error
}

func (s *searcher) search(found []Entry, q Query) []Entry {
	low, high, guess := s.lookUpBucket(q.Hash)
	if low == high {
		return found
	}
	from, step := q.Offsets.From, int64(1)
	if q.NewestFirst {
		from, step = q.Offsets.To, -1
	}
	i := searchNear(guess, low, high, func(i int64) bool {
		e := s.entry(i)
		return e.Hash < q.Hash || e.Hash == q.Hash && e.Offset < from
	})
	if q.NewestFirst {
		i--
	}
	if passed := i - step; low <= passed && passed < high {
		s.verify(passed)
	}
	for ; low <= i && i < high && len(found) < q.Limit; i += step {
		s.verify(i)
		e := s.entry(i)
		if s.err != nil || !q.matches(e) {
			break
		}
		found = append(found, e)
	}
	return found
}

// lookUpBucket returns the numbers of the entries that may have a hash, and where among them it should be.
func (s *searcher) lookUpBucket(hash uint64) (low, high, guess int64) {
	number, fraction := s.run.bucketOf(hash)
	position := number * bucketSize
	b := (*bucket)(s.read(position - position%blockSize)[position%blockSize:])
	if be.Uint32(b[bucketSumAt:]) != s.run.bucketSum(number, b) {
		s.err = cmp.Or[error](s.err, &DamageError{s.run, fmt.Errorf("bucket %d has the wrong checksum", number)})
	}
	if s.err != nil || !b.mayHave(hash) {
		return 0, 0, 0
	}
	low, high = b.entries()
	within, _ := bits.Mul64(fraction, uint64(high-low))
	return low, high, low + int64(within)
}

// searchNear returns the first number from least to just below limit that is not before what is
// sought, or else limit. It is an exponential search from a guess.
func searchNear(guess, least, limit int64, before func(int64) bool) int64 {
	low, high := guess, guess
	for step := int64(2); low > least && !before(low-1); step *= 4 {
		low, high = max(low-step, least), low-1
	}
	for step := int64(2); high < limit && before(high); step *= 4 {
		low, high = high+1, min(high+step, limit)
	}
	return low + int64(sort.Search(int(high-low), func(i int) bool { return !before(low + int64(i)) }))
}

func (s *searcher) entry(i int64) Entry {
	return decodeEntry(s.block(i / blockEntries)[i%blockEntries*entrySize:])
}

// verify verifies the block that has an entry.
func (s *searcher) verify(i int64) {
	if number := i / blockEntries; number != s.verified {
		err := s.run.verifyBlock(number, s.block(number))
		s.err = cmp.Or(s.err, err)
		s.verified = number
	}
}

func (s *searcher) block(number int64) []byte { return s.read(s.run.blockPosition(number)) }

// read returns at least the blockSize bytes at a position.
func (s *searcher) read(position int64) []byte {
	if position+blockSize <= int64(len(s.mapped)) {
		return s.mapped[position:]
	}
	if s.buffer == nil {
		s.buffer = make([]byte, blockSize)
		s.buffered = -1
	}
	if s.file == nil {
		s.err = cmp.Or(s.err, errShortFile)
	}
	if s.err == nil && position != s.buffered {
		s.err = readFull(s.file, s.buffer, position)
		s.buffered = position
	}
	return s.buffer
}
