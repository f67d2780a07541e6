package raft

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/hashicorp/go-msgpack/v2/codec"
	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/private"
	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A snapshot's files. The first two names are hashicorp/raft's.
const (
	metaName     = "meta.json"
	stateName    = "state.bin"
	metaCopyName = "meta.copy"
)

// snapshotStore is hashicorp/raft's, which has no checksum for meta.json, the list of voters
// included, and passes over a snapshot that it cannot read.
//
// Beside each meta.json goes a copy with a checksum, from which it is restored before the library
// reads it. Where that copy is missing or damaged, meta.json is checked against what it
// repeats of itself and of the snapshot's name.
type snapshotStore struct {
	files  *hraft.FileSnapshotStore
	dir    string // the voter's
	logger *slog.Logger
	// fail is told of damage that the library meets.
	fail func(error)
	// reserve may be nil.
	reserve *reserve.Reserve

	mu sync.Mutex // keeps a check apart from the replacing of the snapshot
}

func newSnapshotStore(cfg *Config, dir string, fail func(error)) (*snapshotStore, error) {
	files, err := hraft.NewFileSnapshotStoreWithLogger(dir, 1, newLibraryLogger(cfg.Logger))
	return &snapshotStore{files: files, dir: dir, logger: cfg.Logger, fail: fail}, err
}

// snapshotDirs lists the snapshots in dir, whether or not they are whole.
func snapshotDirs(dir string) []string {
	entries, _ := os.ReadDir(filepath.Join(dir, snapshotsName))
	return slicex.Map(entries, func(e fs.DirEntry) string { return filepath.Join(dir, snapshotsName, e.Name()) })
}

// newest returns the directory of the latest whole snapshot, if there is one.
func (s *snapshotStore) newest() (path string) {
	var best []uint64
	for _, dir := range snapshotDirs(s.dir) {
		var term, index, millis uint64
		_, err := fmt.Sscanf(filepath.Base(dir), "%d-%d-%d", &term, &index, &millis)
		rank := []uint64{term, index, millis}
		if err == nil && !strings.HasSuffix(dir, ".tmp") && slices.Compare(rank, best) > 0 {
			path, best = dir, rank
		}
	}
	return path
}

// Create implements [hraft.SnapshotStore].
func (s *snapshotStore) Create(version hraft.SnapshotVersion, index, term uint64, c hraft.Configuration, at uint64, t hraft.Transport) (hraft.SnapshotSink, error) {
	sink, err := s.files.Create(version, index, term, c, at, t)
	if err != nil {
		return nil, s.makeRoom(err)
	}
	return snapshotSink{sink, s}, nil
}

type snapshotSink struct {
	hraft.SnapshotSink
	store *snapshotStore
}

func (k snapshotSink) Close() error {
	s := k.store
	s.mu.Lock()
	defer s.mu.Unlock()
	// The library goes by the old meta.json in choosing which snapshot to remove.
	if old := s.newest(); old != "" && errors.Is(s.checkMeta(old), boltfile.ErrDamaged) {
		_ = os.Remove(filepath.Join(old, metaName))
	}
	if err := k.SnapshotSink.Close(); err != nil {
		return s.makeRoom(err)
	}
	if path := s.newest(); path != "" && s.checkMeta(path) == nil { // which makes the copy
		s.removeOlder(path)
	}
	return nil
}

// removeOlder leaves alone a snapshot that is being written. What it cannot remove is never read.
func (s *snapshotStore) removeOlder(newest string) {
	for _, path := range snapshotDirs(s.dir) {
		if path != newest && !strings.HasSuffix(path, ".tmp") {
			_ = os.RemoveAll(path)
		}
	}
}

// List implements [hraft.SnapshotStore].
func (s *snapshotStore) List() ([]*hraft.SnapshotMeta, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.newest()
	if path == "" {
		return nil, nil
	}
	if err := s.checkMeta(path); err != nil {
		return nil, s.report(err)
	}
	meta, err := readMeta(path)
	return []*hraft.SnapshotMeta{meta}, s.report(err)
}

// Open implements [hraft.SnapshotStore].
func (s *snapshotStore) Open(id string) (*hraft.SnapshotMeta, io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.newest()
	if filepath.Base(path) != id {
		return nil, nil, fmt.Errorf("snapshot %s has been replaced", id)
	}
	meta, contents, err := s.open(path)
	return meta, contents, s.report(err)
}

func (s *snapshotStore) report(err error) error {
	if errors.Is(err, boltfile.ErrDamaged) {
		s.fail(err)
	}
	return err
}

func (s *snapshotStore) open(path string) (*hraft.SnapshotMeta, io.ReadCloser, error) {
	if err := s.checkMeta(path); err != nil {
		return nil, nil, err
	}
	meta, contents, err := s.files.Open(filepath.Base(path))
	if err != nil {
		return nil, nil, snapshotError(path, err)
	}
	return meta, contents, nil
}

// verify reads the whole of the latest snapshot, and only returns what it finds.
func (s *snapshotStore) verify() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := s.newest()
	if path == "" {
		return nil
	}
	_, contents, err := s.open(path)
	if err != nil {
		return err
	}
	return contents.Close()
}

// snapshotError takes err for damage, unless the system refused for a reason that may pass.
func snapshotError(path string, err error) error {
	if errors.As(err, new(*fs.PathError)) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO) {
		return err
	}
	return fmt.Errorf("%w: snapshot %s: %w", boltfile.ErrDamaged, filepath.Base(path), err)
}

// checkMeta restores whichever of meta.json and its copy is damaged, from the other.
func (s *snapshotStore) checkMeta(path string) error {
	name := []byte(filepath.Base(path))
	metaPath := filepath.Join(path, metaName)
	copyPath := filepath.Join(path, metaCopyName)
	found, readErr := os.ReadFile(metaPath)
	stored, _ := os.ReadFile(copyPath) // without it, the checks below apply
	if original, err := verifyChecksum(name, stored); err == nil {
		if bytes.Equal(found, original) {
			return nil
		}
		if err := replaceFile(metaPath, original); err != nil {
			return err
		}
		s.logger.Warn("raft: restored a damaged file from its copy", "file", metaPath)
		return nil
	}
	if readErr != nil {
		return snapshotError(path, readErr)
	}
	if err := s.checkWithoutCopy(path); err != nil {
		return err
	}
	_ = replaceFile(copyPath, withChecksum(name, found)) // as on a full disk; the next check tries again
	return nil
}

func readMeta(path string) (*hraft.SnapshotMeta, error) {
	var meta hraft.SnapshotMeta
	text, err := os.ReadFile(filepath.Join(path, metaName))
	if err == nil {
		err = json.Unmarshal(text, &meta)
	}
	if err != nil {
		return nil, snapshotError(path, fmt.Errorf("%s: %w", metaName, err))
	}
	return &meta, nil
}

// checkWithoutCopy compares each field of meta.json with whatever repeats it.
func (s *snapshotStore) checkWithoutCopy(path string) error {
	meta, err := readMeta(path)
	if err != nil {
		return err
	}
	state, err := os.Stat(filepath.Join(path, stateName))
	if err != nil {
		return snapshotError(path, err)
	}
	named := meta.ID == filepath.Base(path) && strings.HasPrefix(meta.ID, fmt.Sprintf("%d-%d-", meta.Term, meta.Index))
	if !named || meta.Version != 1 || meta.Size != state.Size() ||
		meta.ConfigurationIndex == 0 || meta.ConfigurationIndex > meta.Index || !votersAgree(meta) {
		return snapshotError(path, fmt.Errorf("%s contradicts itself", metaName))
	}
	_, contents, err := s.files.Open(meta.ID) // which compares the checksum of the state
	if err != nil {
		return snapshotError(path, err)
	}
	return contents.Close()
}

// votersAgree compares the configuration with the older field Peers, the addresses of those who vote.
func votersAgree(meta *hraft.SnapshotMeta) bool {
	var want, found [][]byte
	for _, server := range meta.Configuration.Servers {
		if !strings.HasPrefix(string(server.Address), string(server.ID)+"@") || server.Suffrage != hraft.Voter && server.Suffrage != hraft.Nonvoter {
			return false
		}
		if server.Suffrage == hraft.Voter {
			want = append(want, []byte(server.Address))
		}
	}
	err := codec.NewDecoderBytes(meta.Peers, entryHandle).Decode(&found)
	return err == nil && slices.EqualFunc(want, found, bytes.Equal)
}

// replaceFile writes a small file so that a crash leaves the old one or the new.
func replaceFile(path string, data []byte) error {
	fresh, err := private.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer os.Remove(fresh.Name())
	_, err = fresh.Write(data)
	if err := cmp.Or(err, fresh.Sync(), fresh.Close()); err != nil {
		return err
	}
	return os.Rename(fresh.Name(), path)
}
