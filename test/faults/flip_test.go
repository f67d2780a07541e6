package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/log/record"
)

// A broker sends bytes unread if it wrote or verified them in the last minute. So under a
// running broker, only batches that the clients have passed are damaged, which leaves them
// to the scrub, to compaction and to followers. On a stopped broker any batch may be, and a
// client that checks nothing then asks for it.

// stored is a batch in a segment.
type stored struct {
	file     string
	position int64
	batch    record.Batch
}

// damage is a batch with a flipped bit.
type damage struct {
	stored
	stream *stream
	// first and last are its true offsets.
	first, last int64
}

// storedIn returns the batches in a replica's directory, which may be in use.
func storedIn(dir string) (all []stored, err error) {
	files, err := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, file := range files {
		data, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr)
		var position int64
		for batch, err := range record.Split(data) {
			if err != nil {
				break // it is being written
			}
			all = append(all, stored{file, position, batch})
			position += int64(len(batch))
		}
	}
	return all, err
}

// flipRunning damages a running broker's files. It is killed at once, or else restarted
// after the scrub, so that it meets the damage in files that are only read at the start.
func (a *attempt) flipRunning() error {
	n := a.targets[0]
	held, err := a.heldBy(n)
	if err != nil {
		return err
	}
	d, err := a.flipFiles(n, held, true)
	if err != nil {
		return err
	}
	a.conclude = func() error { return a.awaitRepair(n, d) }
	if a.hot {
		return n.restart()
	}
	a.conclude = func() error {
		if err := a.awaitRepair(n, d); err != nil {
			return err
		}
		return n.restart()
	}
	return nil
}

func (a *attempt) flipStopped() error {
	n := a.targets[0]
	held, err := a.heldBy(n)
	if err = errors.Join(err, n.end(!a.hot)); err != nil {
		return err
	}
	d, err := a.flipFiles(n, held, false)
	if err != nil {
		return err
	}
	a.conclude = func() error { return a.awaitRepair(n, d) }
	a.struck()
	sleep(a.ctx, a.lasts/2)
	if err := n.start(); err != nil {
		return err
	}
	return a.awaitRead(d.stream, d.first)
}

// flipEverywhere damages different batches on all the replicas of one partition.
func (a *attempt) flipEverywhere() error {
	md, err := a.awaitMetadata()
	if err != nil {
		return err
	}
	streams := slices.DeleteFunc(a.live(), func(s *stream) bool { return !s.lasts() || s.policy.Retention > 0 })
	s := streams[a.rng.IntN(len(streams))]
	var holders []*node
	for _, id := range placeOf(md, s).Replicas {
		holders = append(holders, a.nodes[id-1])
	}
	if !a.hot {
		if err := endAll(holders, true); err != nil {
			return err
		}
	}
	var damaged []damage
	for _, n := range holders {
		d, err := a.flipBatch(n, []*stream{s}, a.hot, damaged)
		if err != nil {
			return err
		}
		damaged = append(damaged, d)
	}
	a.conclude = func() error {
		return each(holders, func(n *node) error { return a.awaitRepair(n, damaged[slices.Index(holders, n)]) })
	}
	if a.hot {
		return nil
	}
	if err := a.startInAnyOrder(holders); err != nil {
		return err
	}
	a.struck()
	return each(holders, func(n *node) error { return a.awaitRead(s, damaged[slices.Index(holders, n)].first) })
}

// heldBy returns the lasting streams of which a broker is a replica.
func (l *load) heldBy(n *node) ([]*stream, error) {
	md, err := l.awaitMetadata()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(l.live(), func(s *stream) bool { return !s.lasts() || !slices.Contains(placeOf(md, s).Replicas, n.id) }), nil
}

// flipFiles damages one batch, and one file each of a few types. Types are dealt like
// cards, and are whatever the directory has.
func (a *attempt) flipFiles(n *node, held []*stream, running bool) (damage, error) {
	const types = 3
	d, err := a.flipBatch(n, held, running, nil)
	var done []string
	for len(done) < types && err == nil {
		err = a.await("a file to damage", func(context.Context) error {
			files := n.filesByType(held)
			if running {
				delete(files, ".log")
			}
			maps.DeleteFunc(files, func(kind string, _ []string) bool { return slices.Contains(done, kind) })
			candidates := shuffled(a.rng, slices.Sorted(maps.Keys(files)))
			rarest := slices.MinFunc(candidates, func(x, y string) int { return a.flipped[x] - a.flipped[y] })
			if err := a.flipFile(files[rarest][a.rng.IntN(len(files[rarest]))]); err != nil {
				return err
			}
			a.flipped[rarest]++
			done = append(done, rarest)
			return nil
		})
	}
	return d, err
}

// filesByType lists the broker's own files, Raft's, and those of some replicas. The type of
// a file that is named after an offset is its extension, and of any other its name.
func (n *node) filesByType(held []*stream) map[string][]string {
	files := map[string][]string{}
	_ = filepath.WalkDir(n.dir(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // it has been removed meanwhile
		}
		isHeld := slices.ContainsFunc(held, func(s *stream) bool { return n.replicaDir(s) == path })
		if entry.IsDir() && filepath.Dir(path) == n.dir() && path != n.raftDir() && !isHeld {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && info.Size() > 0 {
			name := entry.Name()
			if strings.HasPrefix(name, "0000") {
				name = filepath.Ext(name)
			}
			files[name] = append(files[name], path)
		}
		return nil
	})
	return files
}

// flipFile flips any bit of a file. Much of Raft's log is unused, so it favours bytes that
// are not zero, and the headers.
func (a *attempt) flipFile(path string) error {
	const headerPages = 8192
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return errors.Join(err, errors.New("it is empty"))
	}
	if a.rng.IntN(3) == 0 {
		data = data[:min(len(data), headerPages)]
	}
	at := a.rng.IntN(len(data))
	if skip := slices.IndexFunc(data[at:], func(b byte) bool { return b != 0 }); skip > 0 && a.coin() {
		at += skip
	}
	return a.flipBit(path, int64(at), data[at:at+1], 0)
}

// flipBit flips a bit of data[at], both there and in the file, which must have data at position.
func (a *attempt) flipBit(path string, position int64, data []byte, at int) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	now := make([]byte, len(data))
	if _, err := f.ReadAt(now, position); err != nil || !bytes.Equal(now, data) {
		return fmt.Errorf("%s has changed", path)
	}
	bit := a.rng.IntN(8)
	a.note("flipping bit %d of byte %d+%d of %s", bit, position, at, path)
	data[at] ^= 1 << bit
	_, err = f.WriteAt(data[at:at+1], position+int64(at))
	return err
}

// flipBatch damages a batch of one of the streams, which shares no offset with the others given.
func (a *attempt) flipBatch(n *node, streams []*stream, running bool, others []damage) (d damage, err error) {
	err = a.await("a batch to damage", func(context.Context) error {
		s := streams[a.rng.IntN(len(streams))]
		batches, err := storedIn(n.replicaDir(s))
		if running {
			passed := a.raiseFloor(s, batches)
			batches = slices.DeleteFunc(batches, func(b stored) bool { return b.batch.LastOffset() >= passed })
		}
		for _, other := range others {
			batches = slices.DeleteFunc(batches, func(b stored) bool { return b.batch.BaseOffset() <= other.last && b.batch.LastOffset() >= other.first })
		}
		if err != nil || len(batches) == 0 {
			return errors.Join(err, fmt.Errorf("%v has none on broker %d", s, n.id))
		}
		if a.coin() {
			batches = batches[max(0, len(batches)-10):]
		}
		target := batches[a.rng.IntN(len(batches))]
		d = damage{target, s, target.batch.BaseOffset(), target.batch.LastOffset()}
		a.note("damaging the batch at offset %d of %v on broker %d", d.first, s, n.id)
		// The checksum does not cover the fields before it, and a broker reads the rest of the header too.
		within := []int{crcStart, record.HeaderSize, len(d.batch)}[a.rng.IntN(3)]
		return a.flipBit(d.file, d.position, d.batch, a.rng.IntN(within))
	})
	return d, err
}

// raiseFloor returns an offset below which no client reads from now on.
func (l *load) raiseFloor(s *stream, batches []stored) int64 {
	const uncommitted = 5 // the last batches may be on no other replica
	if s.policy.Internal {
		if len(batches) <= uncommitted {
			return 0
		}
		return batches[len(batches)-uncommitted].batch.BaseOffset()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	floor := s.tip.Load()
	if s.policy.Plain() { // and so has witnesses
		floor -= overlap
	}
	for _, reader := range slices.Concat(s.policy.Groups, s.readers) {
		floor = min(floor, l.committed[[2]string{reader, s.String()}])
	}
	s.floor.Store(max(floor, s.floor.Load()))
	return floor
}

// awaitRepair waits until the broker's logs are sound, with no reader or command to prompt it.
func (l *load) awaitRepair(n *node, d damage) error {
	return l.await(fmt.Sprintf("broker %d to repair its files", n.id), func(context.Context) error {
		files, err := filepath.Glob(filepath.Join(filepath.Dir(d.file), "*.log"))
		if err != nil {
			return err
		}
		for _, file := range files {
			if data, err := os.ReadFile(file); err != nil || bytes.Contains(data, d.batch) {
				return errors.Join(err, fmt.Errorf("%s has the damaged batch at offset %d", file, d.first))
			}
		}
		held, err := l.heldBy(n)
		if err != nil {
			return err
		}
		return l.verify(n, held)
	})
}

// verify runs brokerkit log verify on some of a broker's replicas.
func (l *load) verify(n *node, streams []*stream) error {
	args := []string{"log", "verify"}
	for _, s := range streams {
		args = append(args, n.replicaDir(s))
	}
	if len(streams) == 0 {
		return nil
	}
	_, err := l.command(args...)
	return err
}
