package datadir

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// StoreVersionFile holds the last [brokerkit.Update.StoreVersion] twice, each time as a line
// "CRC32-HEX VERSION" that spaces fill out. It is overwritten in place, inside one sector, so it
// changes atomically and on a full disk.
const (
	StoreVersionFile = "store.version"
	storeVersionLine = 256
	storeVersionHead = len("00000000 ")
)

// StoreVersion is the newest state of the cluster's store that the broker has acted on.
type StoreVersion struct {
	fs      vfs.FS
	dir     string
	current atomic.Pointer[string]
	// written is signalled when the file has changed and is yet to be synced.
	written chan struct{}
}

// LoadStoreVersion reads the file. One that cannot be read counts as no version, and the next
// update replaces it.
func LoadStoreVersion(disk vfs.FS, dir string) *StoreVersion {
	v := &StoreVersion{fs: disk, dir: dir, written: make(chan struct{}, 1)}
	v.current.Store(new(string))
	text, _ := vfs.ReadFile(disk, filepath.Join(dir, StoreVersionFile))
	for line := range slices.Chunk(text, storeVersionLine) {
		version := strings.TrimSpace(string(line[min(storeVersionHead, len(line)):]))
		if bytes.Equal(line, encodeStoreVersion(version)) {
			v.current.Store(&version)
			break
		}
	}
	return v
}

// Current returns the version, or "" if there is none.
func (v *StoreVersion) Current() string { return *v.current.Load() }

func encodeStoreVersion(version string) []byte {
	padding := strings.Repeat(" ", max(storeVersionLine-storeVersionHead-len(version)-1, 0))
	return fmt.Appendf(nil, "%08x %s%s\n", crc32.ChecksumIEEE([]byte(version)), version, padding)
}

// Write replaces the version. It leaves the sync to [StoreVersion.SyncLoop], so that a failover
// does not wait for it.
func (v *StoreVersion) Write(version string) error {
	v.current.Store(&version)
	line := encodeStoreVersion(version)
	if len(line) != storeVersionLine {
		return fmt.Errorf("the store's version takes %d bytes, which is too many", len(version))
	}
	f, err := v.fs.Open(filepath.Join(v.dir, StoreVersionFile), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(bytes.Repeat(line, 2), 0)
	syncx.Signal(v.written)
	return errors.Join(err, f.Close())
}

func (v *StoreVersion) sync() error {
	f, err := v.fs.Open(filepath.Join(v.dir, StoreVersionFile), os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// SyncLoop makes each version durable soon after it is written, until ctx ends.
func (v *StoreVersion) SyncLoop(ctx context.Context, onError func(error)) {
	nameSynced := false
	for {
		select {
		case <-v.written:
		case <-ctx.Done():
			if len(v.written) == 0 {
				return
			}
			<-v.written
		}
		err := v.sync()
		if err == nil && !nameSynced {
			err = v.fs.SyncDir(v.dir)
			nameSynced = err == nil
		}
		if err != nil {
			onError(err)
		}
	}
}
