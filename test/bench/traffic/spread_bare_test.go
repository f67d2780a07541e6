package traffic

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// A bareReplica does a broker's writes for a [spreadLoad], with no network and no checks.
//
// A group is all the requests that the load keeps in flight. It is written to one shared file and
// synced. Behind that, two goroutines make one write to each partition's file that the group
// has batches for. The shared file is filled beforehand and overwritten in a circle, so a sync has
// no length or blocks to record. The partitions' files are never synced.
type bareReplica struct {
	shared     vfs.File // nil if nothing is synced
	partitions []vfs.File
}

const bareWriters = 2

func bareSharedBytes() int { return sized(32<<20, 4<<20) }

// bareLoop runs that many replicas side by side. Their files are made in the first run.
func (l spreadLoad) bareLoop(b *testing.B, replicas int) measure.Contender {
	if l.secure {
		return nil // most of that work is no system call
	}
	open := sync.OnceValue(func() (all []bareReplica) {
		for range replicas {
			all = append(all, l.newBareReplica(b))
		}
		flushDisk()
		return all
	})
	batch := jsonBatch(b, l.recordsPerBatch, l.codec)
	group := bytes.Repeat(batch, spreadClients*inFlight*l.batchesPerRequest)
	return func(b *testing.B) measure.Sample {
		all := open()
		touchMemory(b, cachedIn(runTime()))
		began := time.Now()
		groups := sumOf(b, replicas, func(i int) (int64, error) { return all[i].writeUntil(began.Add(runTime()/2), group, len(batch)) })
		elapsed := time.Since(began)
		for _, r := range all {
			for _, f := range r.partitions {
				require.NoError(b, f.Truncate(0))
			}
		}
		count := groups * int64(len(group)/len(batch)*l.recordsPerBatch)
		return measure.Sample{records: float64(count) / float64(replicas) / elapsed.Seconds()}
	}
}

func (l spreadLoad) newBareReplica(b *testing.B) bareReplica {
	if l.unsynced {
		return bareReplica{partitions: createFiles(b, l.partitions)}
	}
	files := createFiles(b, 1+l.partitions)
	_, err := files[0].WriteAt(make([]byte, bareSharedBytes()), 0)
	require.NoError(b, err)
	return bareReplica{shared: files[0], partitions: files[1:]}
}

// createFiles returns empty files that last until the benchmark ends.
func createFiles(b *testing.B, count int) (files []vfs.File) {
	dir := b.TempDir()
	for i := range count {
		f, err := vfs.OS().Open(filepath.Join(dir, strconv.Itoa(i)), os.O_RDWR|os.O_CREATE)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, f.Close()) })
		files = append(files, f)
	}
	return files
}

func (r bareReplica) writeUntil(end time.Time, group []byte, batchSize int) (groups int64, err error) {
	var writers []chan struct{}
	written := make(chan error)
	for files := range slices.Chunk(r.partitions, len(r.partitions)/bareWriters) {
		synced := make(chan struct{}, 1)
		writers = append(writers, synced)
		go func() { written <- writePartitions(synced, files, group[:len(group)/bareWriters], batchSize) }()
	}
	for ; err == nil && (groups == 0 || time.Until(end) > 0); groups++ {
		if r.shared != nil {
			_, err = r.shared.WriteAt(group, groups%int64(bareSharedBytes()/len(group))*int64(len(group)))
			err = errors.Join(err, r.shared.Sync())
		}
		for _, synced := range writers {
			synced <- struct{}{}
		}
	}
	for _, synced := range writers {
		close(synced)
		err = errors.Join(err, <-written)
	}
	return groups, err
}

// writePartitions deals its part of each synced group to the next files in turn.
func writePartitions(synced <-chan struct{}, files []vfs.File, part []byte, batchSize int) (err error) {
	batches := len(part) / batchSize
	touched := min(batches, len(files))
	each := part[:batches/touched*batchSize]
	writes := 0
	for range synced {
		for i := 0; i < touched && err == nil; i++ {
			_, err = files[writes%len(files)].WriteAt(each, int64(writes/len(files)*len(each)))
			writes++
		}
	}
	return err
}
