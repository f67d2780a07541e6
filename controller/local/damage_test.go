package local_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile/boltfiletest"
	"github.com/brokerkit/brokerkit/controller/local"
)

var everyByte = flag.Bool("every-byte", false, "flip a bit of every byte, and not of a sample")

// filled returns a closed store's file, with branch, overflow and free pages, and its keys.
func filled(t *testing.T, keys int) (image []byte, want map[string]string) {
	path := filepath.Join(t.TempDir(), "store")
	store, rng := open(t, path), rand.New(rand.NewPCG(1, 2))
	for round := range 4 {
		var writes []controller.Write
		for _, i := range rng.Perm(keys)[:(keys+1)/2] {
			value := strings.Repeat(fmt.Sprint(round), 1+rng.IntN(200))
			writes = append(writes, controller.Write{Key: fmt.Sprint("/k/", i), Value: []byte(value), Delete: round == 2})
		}
		commit(t, store, 0, writes...)
	}
	if keys > 10 {
		commit(t, store, 0, controller.Write{Key: "/k/large", Value: bytes.Repeat([]byte("v"), 5000)})
	}
	commit(t, store, 0, controller.Write{Key: "/k/last", Value: []byte("acknowledged")})
	want = contents(t, store)
	require.NoError(t, store.Close())
	image, err := os.ReadFile(path)
	require.NoError(t, err)
	return image, want
}

func contents(t *testing.T, store *local.Store) map[string]string {
	entries, err := store.List(t.Context(), "/k")
	require.NoError(t, err)
	found := map[string]string{}
	for _, e := range entries {
		found[e.Key] = string(e.Value)
	}
	return found
}

// requireWhole opens a file whose header is damaged, twice.
func requireWhole(t *testing.T, path string, image []byte, want map[string]string) {
	require.NoError(t, os.WriteFile(path, image, 0o600))
	for _, warnings := range []int{1, 0} {
		var log bytes.Buffer
		store, err := local.OpenWith(path, local.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		require.Equal(t, want, contents(t, store))
		require.NoError(t, store.Close())
		require.Equal(t, warnings, strings.Count(log.String(), "restored a header page"))
	}
}

// plainCommit deletes a key with bbolt alone, as earlier releases do, and returns the file
// and where its newest header is.
func plainCommit(t *testing.T, image []byte, key string) (_ []byte, newest int) {
	path := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.WriteFile(path, image, 0o600))
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		newest = tx.ID() % 2 * os.Getpagesize()
		return tx.Bucket([]byte("keys.v1")).Delete([]byte(key))
	}))
	require.NoError(t, db.View(func(tx *bbolt.Tx) error { return <-tx.Check() }))
	require.NoError(t, db.Close())
	image, err = os.ReadFile(path)
	require.NoError(t, err)
	return image, newest
}

func TestADamagedHeaderLosesNothing(t *testing.T) {
	image, want := filled(t, 4)
	path := filepath.Join(t.TempDir(), "store")
	for page := range 2 {
		zeroed := bytes.Clone(image)
		clear(zeroed[page*os.Getpagesize():][:512])
		requireWhole(t, path, zeroed, want)
	}

	// Here the other header names the commit before.
	image, newest := plainCommit(t, image, "/k/last")
	delete(want, "/k/last")
	for at := 16; at < 80; at++ {
		flipped := bytes.Clone(image)
		flipped[newest+at] ^= 1 << (at % 8)
		requireWhole(t, path, flipped, want)
	}
}

func TestAHeaderTornByAPowerCutLosesOnlyItsOwnCommit(t *testing.T) {
	before, want := filled(t, 4)
	torn, newest := plainCommit(t, before, "/k/last")
	copy(torn[newest+64:newest+80], before[newest+64:])
	requireWhole(t, filepath.Join(t.TempDir(), "store"), torn, want)
}

func TestAFlipAnywhereIsRefusedOrHarmless(t *testing.T) {
	for _, keys := range []int{2, 20, 120} { // an inline bucket, a leaf or two, and a tree
		image, want := filled(t, keys)
		path, refused := filepath.Join(t.TempDir(), "store"), 0
		require.NoError(t, os.WriteFile(path, image, 0o600))
		for at, bit := range boltfiletest.Flips(image, *everyByte) {
			boltfiletest.Flip(t, path, at, bit)
			if store, err := local.Open(path); err != nil {
				require.Regexp(t, `damaged|"keys.v\d"`, err.Error())
				refused++
			} else {
				require.Equal(t, want, contents(t, store), "bit %#x of byte %d", bit, at)
				require.NoError(t, store.Close())
			}
			boltfiletest.Restore(t, path, image)
		}
		require.Greater(t, refused, 50)
	}
}

// A branch that leads to itself would have bbolt recurse until the program dies.
func TestABranchThatLeadsToItselfIsMended(t *testing.T) {
	image, want := filled(t, 120)
	path := filepath.Join(t.TempDir(), "store")
	require.NoError(t, os.WriteFile(path, image, 0o600))
	store := open(t, path)
	for at := 0; at < len(image); at += os.Getpagesize() {
		if binary.NativeEndian.Uint16(image[at+8:]) == 1 {
			copy(image[at+24:at+32], image[at:])
		}
	}
	boltfiletest.Restore(t, path, image)
	commit(t, store, 0, controller.Write{Key: "/a"})
	require.NoError(t, store.Close())
	require.Equal(t, want, contents(t, open(t, path)))
}

func TestAFlipWhileOpenLosesNothing(t *testing.T) {
	image, want := filled(t, 120)
	want["/k/5"] = "later"
	path, n := filepath.Join(t.TempDir(), "store"), 0
	var log bytes.Buffer
	for at, bit := range boltfiletest.Flips(image, false) {
		if n++; n%7 != 0 && !*everyByte { // each of these syncs
			continue
		}
		require.NoError(t, os.WriteFile(path, image, 0o600))
		store, err := local.OpenWith(path, local.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		boltfiletest.Flip(t, path, at, bit)
		commit(t, store, 0, controller.Write{Key: "/k/5", Value: []byte("later")})
		require.NoError(t, store.Close())

		store, err = local.Open(path)
		require.NoError(t, err, "bit %#x of byte %d", bit, at)
		require.Equal(t, want, contents(t, store), "bit %#x of byte %d", bit, at)
		require.NoError(t, store.Close())
	}
	require.Contains(t, log.String(), "again from memory")
}

// The checks know bbolt's pages, and must never take what it wrote for damage.
func TestNoSoundFileIsTakenForDamaged(t *testing.T) {
	path, rng := filepath.Join(t.TempDir(), "store"), rand.New(rand.NewPCG(3, 4))
	var log bytes.Buffer
	for range 10 {
		store, err := local.OpenWith(path, local.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		require.NoError(t, err)
		for range 8 {
			var writes []controller.Write
			first, deleting := rng.IntN(2000), rng.IntN(5) < 2
			for i := range 1 + rng.IntN(1<<rng.IntN(11)) {
				key := fmt.Sprintf("/k/%04d%s", first+i, strings.Repeat("x", 200)) // long, for a deep tree
				writes = append(writes, controller.Write{Key: key, Value: make([]byte, rng.IntN(1<<rng.IntN(14))), Delete: deleting})
			}
			commit(t, store, 0, writes...)
		}
		require.NoError(t, store.Close())
	}
	require.Empty(t, log.String())
}
