package keyindex

import (
	"cmp"
	"io"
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
	// buffer holds the block numbered buffered, unless it is nil.
	buffer   []byte
	buffered int64
	// verified is the number of the last block that was verified.
	verified int64
	// err is the first error. After it, entries mean nothing.
	err error
}

func (s *searcher) search(found []Entry, q Query) []Entry {
	from, step := q.Offsets.From, int64(1)
	if q.NewestFirst {
		from, step = q.Offsets.To, -1
	}
	i := s.countBefore(q.Hash, from)
	if q.NewestFirst {
		i--
	}
	if passed := i - step; 0 <= passed && passed < s.run.Entries {
		s.verify(passed)
	}
	for ; 0 <= i && i < s.run.Entries && len(found) < q.Limit; i += step {
		s.verify(i)
		e := s.entry(i)
		if s.err != nil || !q.matches(e) {
			break
		}
		found = append(found, e)
	}
	return found
}

// countBefore returns how many entries come before a hash and an offset.
func (s *searcher) countBefore(hash uint64, offset int64) int64 {
	// Hashes are spread evenly, so each guess says about how far off it is.
	const guesses = 3
	count := s.run.Entries
	perHash := float64(count) / (1 << hashBits)
	guess := min(int64(float64(hash)*perHash), count-1)
	for range guesses - 1 {
		distance := (float64(hash) - float64(s.entry(guess).Hash)) * perHash
		guess = min(max(guess+int64(distance), 0), count-1)
	}
	// A key with many records upsets that, so the rest is an exponential search.
	before := func(i int64) bool {
		e := s.entry(i)
		return e.Hash < hash || e.Hash == hash && e.Offset < offset
	}
	low, high := guess, guess
	for step := int64(2); low > 0 && !before(low-1); step *= 4 {
		low, high = max(low-step, 0), low-1
	}
	for step := int64(2); high < count && before(high); step *= 4 {
		low, high = high+1, min(high+step, count)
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

func (s *searcher) block(number int64) []byte {
	position := number * blockSize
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
	if s.err == nil && number != s.buffered {
		s.err = readFull(s.file, s.buffer, position)
		s.buffered = number
	}
	return s.buffer
}
