package logs

import (
	"os"
	"path/filepath"

	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// bareAhead is how far a durable bare store is filled with zeros ahead of its end, so
	// that most syncs have no length or blocks to record.
	bareAhead    = 1 << 20
	bareReserved = 8 << 20
	// bareWindow is how much it reads at once when it reads in order.
	bareWindow = 256 << 10
)

// bareStore is a file of values of one size, with no framing, checksum, index or lock.
// It makes one call for each write, sync and read, and reuses its buffers.
type bareStore struct {
	vfs.File
	durable                        bool
	size, length, zeroed, reserved int64
	buffer, zeros                  []byte
}

func openBare(size int) opener {
	return func(dir string, durable bool) (store, error) {
		f, err := vfs.OS().Open(filepath.Join(dir, "values"), os.O_RDWR|os.O_CREATE)
		if err != nil {
			return nil, err
		}
		info, err := f.Stat()
		if err != nil {
			return nil, err
		}
		return &bareStore{
			File: f, durable: durable, size: int64(size), length: info.Size(),
			buffer: make([]byte, bareWindow/size*size), zeros: make([]byte, bareAhead),
		}, nil
	}
}

// appender relies on [newValues] having laid the values end to end.
func (s *bareStore) appender() func([][]byte) error {
	return func(values [][]byte) error {
		n, err := s.WriteAt(values[0][:int64(len(values))*s.size], s.length)
		if s.length += int64(n); err != nil {
			return err
		}
		if !s.durable {
			s.reserve(n)
			return nil
		}
		if s.length > s.zeroed {
			n, err = s.WriteAt(s.zeros, s.length)
			s.zeroed = s.length + int64(n)
		}
		if err != nil {
			return err
		}
		return s.Sync()
	}
}

// reserve allocates blocks ahead of large writes, where the file system gains by it.
func (s *bareStore) reserve(written int) {
	if f, ok := s.File.(vfs.Reserver); ok && written >= 32<<10 && s.length > s.reserved {
		_ = f.Reserve(s.length, bareReserved) // The writes work without it.
		s.reserved = s.length + bareReserved
	}
}

func (s *bareStore) end() (int64, error) { return s.length / s.size, nil }

func (s *bareStore) read(offset int64) ([]byte, error) {
	_, err := s.ReadAt(s.buffer[:s.size], offset*s.size)
	return s.buffer[:s.size], err
}

func (s *bareStore) scan(visit func([]byte)) error {
	for at := int64(0); at < s.length; at += int64(len(s.buffer)) {
		window := s.buffer[:min(int64(len(s.buffer)), s.length-at)]
		if _, err := s.ReadAt(window, at); err != nil {
			return err
		}
		for ; len(window) > 0; window = window[s.size:] {
			visit(window[:s.size])
		}
	}
	return nil
}

func (s *bareStore) Close() error {
	if err := s.Truncate(s.length); err != nil {
		return err
	}
	return s.File.Close()
}
