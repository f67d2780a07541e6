package faults

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
)

// Where a batch has its checksum, which covers all that follows.
const crcStart, crcEnd = 17, 21

// stored is a batch in a segment.
type stored struct {
	file     string
	position int64
	batch    record.Batch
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

// flip damages one committed batch of one replica, under its running broker. Half the
// time the broker is then restarted.
func (a *attempt) flip() error {
	n := a.targets[0]
	var damaged stored
	err := a.await("a batch to damage", func(context.Context) (err error) {
		damaged, err = a.damage(n)
		return err
	})
	if err != nil {
		return err
	}
	a.repair = func() error { return a.replaceIfDamaged(n, damaged) }
	if a.rng.IntN(2) == 0 {
		close(a.struck)
		return nil
	}
	n.kill()
	close(a.struck)
	sleep(a.ctx, a.lasts/2)
	return n.start()
}

func (a *attempt) damage(n *node) (stored, error) {
	const uncommitted = 5 // the last batches may be on no other replica
	streams := slices.DeleteFunc(a.live(), func(s *stream) bool { return s.name == doomed.name })
	s := streams[a.rng.IntN(len(streams))]
	batches, err := storedIn(filepath.Join(n.dir(), s.String()))
	if err != nil || len(batches) <= uncommitted {
		return stored{}, errors.Join(err, errors.New("there are too few"))
	}
	batches = batches[:len(batches)-uncommitted]
	if a.rng.IntN(2) == 0 { // readers are near the end
		batches = batches[max(0, len(batches)-10):]
	}
	target := batches[a.rng.IntN(len(batches))]
	at, bit := a.chooseByte(len(target.batch)), a.rng.IntN(8)

	f, err := os.OpenFile(target.file, os.O_RDWR, 0)
	if err != nil {
		return target, err
	}
	defer f.Close()
	now := make([]byte, len(target.batch))
	if _, err := f.ReadAt(now, target.position); err != nil || !bytes.Equal(now, target.batch) {
		return target, errors.New("the segment has been replaced")
	}
	a.note("flipping bit %d of byte %d of the batch at offset %d of %v on broker %d", bit, at, target.batch.BaseOffset(), s, n.id)
	target.batch[at] ^= 1 << bit
	_, err = f.WriteAt(target.batch[at:at+1], target.position+int64(at))
	return target, err
}

// chooseByte favours the header, which a broker reads without checking. It spares the
// first offset and the leader epoch, where Kafka's format cannot show damage.
func (a *attempt) chooseByte(size int) int {
	const lengthStart, epochStart, magic = 8, 12, 16
	if a.rng.IntN(2) == 0 {
		size = record.HeaderSize
	}
	for {
		if at := a.rng.IntN(size); at >= magic || at >= lengthStart && at < epochStart {
			return at
		}
	}
}

// replaceIfDamaged does as the manual says for damage that the broker has not met: with
// good copies elsewhere, it takes the directory away and lets the broker fetch it again.
func (a *attempt) replaceIfDamaged(n *node, damaged stored) error {
	if err := a.awaitHealth(); err != nil {
		return err
	}
	dir := filepath.Dir(damaged.file)
	files, err := filepath.Glob(filepath.Join(dir, "*.log*"))
	if !slices.ContainsFunc(files, func(file string) bool {
		data, err := os.ReadFile(file)
		return err != nil || bytes.Contains(data, damaged.batch)
	}) {
		return err
	}
	a.note("removing %s from broker %d", filepath.Base(dir), n.id)
	n.kill()
	return errors.Join(os.RemoveAll(dir), n.start())
}
