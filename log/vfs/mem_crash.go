package vfs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// Power loss. Mem's purpose is to lose everything that a real disk may lose, so that code which
// forgets a sync fails in a test. It keeps two versions of each file and directory: the visible
// one, which calls see, and the durable one, which is on the medium. Between them stand lists of
// unsynced changes:
//   - Each file has its own list of writes and truncations (dataChange). Sync applies it to the
//     durable bytes.
//   - The file system has one list of creations, renames and removals (nameChange). SyncDir makes
//     durable those in one directory, and the earlier ones on which they depend.
//
// Crash copies all of that into a new Mem, unsynced changes included, as a kernel outlives a
// process. PowerLoss then applies a random subset of the unsynced changes to the durable version,
// drops the rest, and makes the result visible. Writes survive or are lost a sector at a time. A
// name change survives whole or not at all, and is lost if an earlier change to the same node or
// name was.
//
// Random numbers are drawn in a fixed order, so one seed always gives the same outcome.

// sectorSize is the unit in which a write reaches the medium or does not.
const sectorSize = 512

// Crash simulates the death of the process, as by kill -9. From now on every call to m and its
// files fails with [ErrCrashed]. The result is what the next process finds: nothing is lost and no
// lock is held, but unsynced changes are still unsynced. It keeps m's capacity and rules, and none
// of its injected faults.
func (m *Mem) Crash() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.crashed = true
	copies := map[*node]*node{nil: nil}
	next := newMem(m.root.clone(copies), m.capacity)
	for _, c := range m.unsynced.inOrder() {
		c.node = c.node.clone(copies)
		c.from.dir = c.from.dir.clone(copies)
		c.to.dir = c.to.dir.clone(copies)
		next.unsynced.add(c)
	}
	for _, c := range m.pendingRemovals {
		next.changeNameLocked(nameChange{node: c.node.clone(copies), from: dirEntry{c.from.dir.clone(copies), c.from.name}})
	}
	next.rules = m.rules
	return next
}

// clone copies the tree under n. copies maps each node to its copy, so that none is copied twice.
func (n *node) clone(copies map[*node]*node) *node {
	if c, ok := copies[n]; ok {
		return c
	}
	c := &node{
		modified: n.modified, reserved: n.reserved,
		entries: maps.Clone(n.entries), durableEntries: maps.Clone(n.durableEntries),
		data: slices.Clone(n.data), durable: slices.Clone(n.durable), unsynced: slices.Clone(n.unsynced),
	}
	copies[n] = c
	for _, entries := range []map[string]*node{c.entries, c.durableEntries} {
		for name, child := range entries {
			entries[name] = child.clone(copies)
		}
	}
	return c
}

// PowerLoss is like [Mem.Crash], but of what was unsynced only a random part
// survives: any of a write's sectors, a file's new length without its bytes,
// a later rename without an earlier one. A rename is never half done, and
// changes to the same name, or to the names of the same file, keep their order. With a nil rng,
// nothing unsynced survives.
//
// It may be called again on m, to draw another outcome of the same failure.
func (m *Mem) PowerLoss(rng *rand.Rand) *Mem {
	next := m.Crash()
	survives := survivalPolicy(rng)
	var lost dependencies
	for _, c := range next.unsynced.inOrder() {
		if !lost.overlaps(c) && survives() {
			c.makeDurable()
		} else {
			lost.add(c)
		}
	}
	next.unsynced = unsyncedNames{}
	next.root.revertToDurable(rng)
	return next
}

// survivalPolicy returns a function that decides, for each unsynced change in turn, whether it
// survives. Three times in four it picks a pattern that independent coin tosses would hardly ever
// give: all survive, none does, or all up to some point do.
func survivalPolicy(rng *rand.Rand) func() bool {
	if rng == nil {
		return func() bool { return false }
	}
	switch rng.IntN(4) {
	case 0:
		return func() bool { return false }
	case 1:
		return func() bool { return true }
	case 2:
		alive := true
		return func() bool {
			alive = alive && rng.IntN(4) > 0
			return alive
		}
	}
	return func() bool { return rng.IntN(2) == 0 }
}

// revertToDurable makes the tree under n show only what reached the medium.
func (n *node) revertToDurable(rng *rand.Rand) {
	if n.isDir() {
		n.entries = maps.Clone(n.durableEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			n.entries[name].revertToDurable(rng)
		}
		return
	}
	if len(n.unsynced) > 0 {
		survives := survivalPolicy(rng)
		for _, c := range n.unsynced {
			n.durable = c.applyPartly(n.durable, survives)
		}
		if rng != nil && len(n.durable) < len(n.data) && rng.IntN(4) == 0 {
			n.durable = resize(n.durable, len(n.data)) // the length survives without the bytes
		}
	}
	n.data = slices.Clone(n.durable)
	n.unsynced = nil
}

// dataChange is a write, or a truncation to length at.
type dataChange struct {
	at       int64
	data     []byte // never modified
	truncate bool
}

func (c dataChange) apply(file []byte) []byte {
	if c.truncate {
		return resize(file, int(c.at))
	}
	file = resize(file, max(len(file), int(c.at)+len(c.data)))
	copy(file[c.at:], c.data)
	return file
}

// applyPartly applies those sectors of a write, or the whole of a truncation, that survive.
func (c dataChange) applyPartly(file []byte, survives func() bool) []byte {
	if c.truncate && survives() {
		return c.apply(file)
	}
	for at, data := c.at, c.data; len(data) > 0; {
		n := min(len(data), int(sectorSize-at%sectorSize))
		if survives() {
			file = dataChange{at: at, data: data[:n]}.apply(file)
		}
		at += int64(n)
		data = data[n:]
	}
	return file
}

func resize(file []byte, size int) []byte {
	if size <= len(file) {
		return file[:size]
	}
	return append(file, make([]byte, size-len(file))...)
}

func (n *node) change(c dataChange) {
	if c.truncate {
		n.reserved = 0
	}
	n.data = c.apply(n.data)
	n.unsynced = append(n.unsynced, c)
	n.modified = time.Now()
}

func (n *node) sync() {
	for _, c := range n.unsynced {
		n.durable = c.apply(n.durable)
	}
	n.durable = resize(n.durable, len(n.data))
	n.unsynced = nil
}

// dropUnsyncedWrites does what Linux does when a sync fails: it marks the dirty pages clean without
// writing them. They stay readable, but never become durable.
func (n *node) dropUnsyncedWrites() {
	n.unsynced = slices.DeleteFunc(n.unsynced, func(c dataChange) bool { return !c.truncate })
}

// A dirEntry is a name in a directory, whether or not anything has that name. The zero value is no
// entry.
type dirEntry struct {
	dir  *node
	name string
}

func (s dirEntry) node() *node { return s.dir.entries[s.name] }

// A nameChange is a rename of a node. A creation has no from, and a removal has no to.
type nameChange struct {
	node     *node
	from, to dirEntry
}

func (m *Mem) changeNameLocked(c nameChange) {
	if c.from.dir != nil {
		delete(c.from.dir.entries, c.from.name)
	}
	if c.to.dir != nil {
		c.to.dir.entries[c.to.name] = c.node
	}
	m.unsynced.add(c)
}

func (c nameChange) makeDurable() {
	if c.from.dir != nil {
		delete(c.from.dir.durableEntries, c.from.name)
	}
	if c.to.dir != nil {
		c.to.dir.durableEntries[c.to.name] = c.node
	}
}

// dependencies is the nodes and directory entries that a set of changes touch. Changes
// that share one reach the medium in order.
type dependencies struct {
	nodes   map[*node]bool
	entries map[dirEntry]bool
}

func (d *dependencies) add(c nameChange) {
	if d.nodes == nil {
		d.nodes, d.entries = map[*node]bool{}, map[dirEntry]bool{}
	}
	d.nodes[c.node] = true
	d.entries[c.from] = true
	d.entries[c.to] = true
	delete(d.entries, dirEntry{})
}

func (d *dependencies) overlaps(c nameChange) bool {
	return d.nodes[c.node] || d.entries[c.from] || d.entries[c.to]
}
