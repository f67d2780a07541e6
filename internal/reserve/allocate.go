package reserve

import (
	"errors"
	"math/rand/v2"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// preallocate gives a file room without writing to it, or returns [errors.ErrUnsupported].
func preallocate(f vfs.File, size int64) error {
	if file := vfs.OSFile(f); file != nil {
		return preallocateOS(file, size)
	}
	if r, ok := f.(vfs.Reserver); ok {
		return r.Reserve(0, size)
	}
	return errors.ErrUnsupported
}

// fillRandom lengthens a file with random bytes, which a file system cannot compress away.
func fillRandom(f vfs.File, size int64) error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(rand.Uint32())
	}
	random := rand.NewChaCha8(seed)
	buffer := make([]byte, min(size, 256<<10))
	for at := info.Size(); at < size && err == nil; at += int64(len(buffer)) {
		chunk := buffer[:min(int64(len(buffer)), size-at)]
		_, _ = random.Read(chunk) // documented never to fail
		_, err = f.WriteAt(chunk, at)
	}
	return err
}
