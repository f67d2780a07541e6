package log

import "hash/maphash"

// keyMap holds the latest offset of each key in fixed memory. It keeps 128 bits of
// hash in place of a key, under seeds that no producer can know.
type keyMap struct {
	seeds [2]maphash.Seed
	slots []keySlot
	free  int
}

type keySlot struct {
	hash [2]uint64
	// after is the offset plus one, so that zero marks an empty slot.
	after int64
}

// newKeyMap makes room for up to a number of keys, within a number of bytes.
func newKeyMap(keys, bytes int64) *keyMap {
	const bytesPerKey = 32 // a slot has 24, and a quarter of them stay empty
	keys = max(min(keys, bytes/bytesPerKey), 1)
	return &keyMap{[2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, make([]keySlot, keys*4/3+1), int(keys)}
}

func (m *keyMap) slot(key []byte) (*keySlot, [2]uint64) {
	hash := [2]uint64{maphash.Bytes(m.seeds[0], key), maphash.Bytes(m.seeds[1], key)}
	for i := hash[0] % uint64(len(m.slots)); ; i = (i + 1) % uint64(len(m.slots)) {
		if s := &m.slots[i]; s.after == 0 || s.hash == hash {
			return s, hash
		}
	}
}

// put reports false if the key is new and the map is full.
func (m *keyMap) put(key []byte, offset int64) bool {
	s, hash := m.slot(key)
	if s.after == 0 {
		if m.free == 0 {
			return false
		}
		m.free--
	}
	*s = keySlot{hash, offset + 1}
	return true
}

// replaced reports whether the key occurs after the offset.
func (m *keyMap) replaced(key []byte, offset int64) bool {
	s, _ := m.slot(key)
	return s.after > offset+1
}
