// Package boltfiletest flips bits in the stores' bbolt files, for tests of how they handle damage.
package boltfiletest

import (
	"iter"
	"math/rand/v2"
	"os"
	"testing"
)

// Flips yields positions in image, each with one bit to flip. With every, it yields all positions.
// Otherwise it yields the first 80 bytes of each page that is not blank, which hold the page's
// structure, and a sample of the rest.
func Flips(image []byte, every bool) iter.Seq2[int, byte] {
	return func(yield func(int, byte) bool) {
		rng := rand.New(rand.NewPCG(uint64(len(image)), 0))
		for at := range image {
			within := at % os.Getpagesize()
			blank := at >= os.Getpagesize() && image[at-within] == 0
			chosen := every || within < 80 && !blank || rng.IntN(256) == 0
			if chosen && !yield(at, 1<<rng.IntN(8)) {
				return
			}
		}
	}
}

// Flip changes a bit in place, so that a process which has the file open sees it.
func Flip(t testing.TB, path string, at int, bit byte) {
	edit(t, path, func(f *os.File) error {
		var b [1]byte
		if _, err := f.ReadAt(b[:], int64(at)); err != nil {
			return err
		}
		_, err := f.WriteAt([]byte{b[0] ^ bit}, int64(at))
		return err
	})
}

// Restore writes image over the start of a file, in place.
func Restore(t testing.TB, path string, image []byte) {
	edit(t, path, func(f *os.File) error {
		_, err := f.WriteAt(image, 0)
		return err
	})
}

func edit(t testing.TB, path string, change func(*os.File) error) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := change(f); err != nil {
		t.Fatal(err)
	}
}
