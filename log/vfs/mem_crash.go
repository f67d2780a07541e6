package vfs

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

// sectorSize is the unit in which a write reaches the medium or does not.
const sectorSize = 512

// Crash plays the death of the process, as by kill -9. From now on every call
// to m and its files fails with [ErrCrashed]. The result is what the next
// process finds: nothing is lost and no lock is held, but what was unsynced
// still is. It keeps m's capacity and rules, and none of its faults.
func (m *Mem) Crash() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dead = true
	copies := map[*node]*node{nil: nil}
	next := newMem(m.root.clone(copies), m.capacity)
	for _, c := range m.unsynced {
		c.node, c.from.dir, c.to.dir = c.node.clone(copies), c.from.dir.clone(copies), c.to.dir.clone(copies)
		next.unsynced = append(next.unsynced, c)
	}
	for _, c := range m.pendingRemovals {
		next.changeNameLocked(nameChange{node: c.node.clone(copies), from: slot{c.from.dir.clone(copies), c.from.name}})
	}
	next.rules = m.rules
	return next
}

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
// changes to one name or one file's name keep their order. With a nil rng,
// nothing unsynced survives.
//
// It may be called again on m, to draw another outcome of the same failure.
func (m *Mem) PowerLoss(rng *rand.Rand) *Mem {
	next := m.Crash()
	survives := luck(rng)
	var lost dependencies
	for _, c := range next.unsynced {
		if !lost.overlaps(c) && survives() {
			c.makeDurable()
		} else {
			lost.add(c)
		}
	}
	next.unsynced = nil
	next.root.revert(rng)
	return next
}

// luck returns a source of verdicts on whether unsynced changes survive. It
// favours the outcomes that coin tosses would hardly ever give: all, none, or
// all up to some point.
func luck(rng *rand.Rand) func() bool {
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
		return func() bool { alive = alive && rng.IntN(4) > 0; return alive }
	}
	return func() bool { return rng.IntN(2) == 0 }
}

// revert makes the tree under n show only what reached the medium.
func (n *node) revert(rng *rand.Rand) {
	if n.isDir() {
		n.entries = maps.Clone(n.durableEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			n.entries[name].revert(rng)
		}
		return
	}
	if len(n.unsynced) > 0 {
		survives := luck(rng)
		for _, c := range n.unsynced {
			n.durable = c.applyPartly(n.durable, survives)
		}
		if rng != nil && len(n.durable) < len(n.data) && rng.IntN(4) == 0 {
			n.durable = resize(n.durable, len(n.data))
		}
	}
	n.data, n.unsynced = slices.Clone(n.durable), nil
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

func (c dataChange) applyPartly(file []byte, survives func() bool) []byte {
	if c.truncate && survives() {
		return c.apply(file)
	}
	for at, data := c.at, c.data; len(data) > 0; {
		n := min(len(data), int(sectorSize-at%sectorSize))
		if survives() {
			file = dataChange{at: at, data: data[:n]}.apply(file)
		}
		at, data = at+int64(n), data[n:]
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
	n.data, n.unsynced, n.modified = c.apply(n.data), append(n.unsynced, c), time.Now()
}

func (n *node) sync() {
	for _, c := range n.unsynced {
		n.durable = c.apply(n.durable)
	}
	n.durable, n.unsynced = resize(n.durable, len(n.data)), nil
}

// forgetWrites marks the dirty pages clean without writing them.
func (n *node) forgetWrites() {
	n.unsynced = slices.DeleteFunc(n.unsynced, func(c dataChange) bool { return !c.truncate })
}

// slot is a name in a directory. The zero slot is nowhere.
type slot struct {
	dir  *node
	name string
}

func (s slot) node() *node { return s.dir.entries[s.name] }

// nameChange moves a node: from nowhere when it is created, and to nowhere
// when it is removed.
type nameChange struct {
	node     *node
	from, to slot
}

func (m *Mem) changeNameLocked(c nameChange) {
	if c.from.dir != nil {
		delete(c.from.dir.entries, c.from.name)
	}
	if c.to.dir != nil {
		c.to.dir.entries[c.to.name] = c.node
	}
	m.unsynced = append(m.unsynced, c)
}

func (c nameChange) makeDurable() {
	if c.from.dir != nil {
		delete(c.from.dir.durableEntries, c.from.name)
	}
	if c.to.dir != nil {
		c.to.dir.durableEntries[c.to.name] = c.node
	}
}

// syncNamesLocked makes the changes in dir durable, together with the earlier
// ones elsewhere that they build on.
func (m *Mem) syncNamesLocked(dir *node) {
	var needed dependencies
	var synced, rest []nameChange
	for _, c := range slices.Backward(m.unsynced) {
		if c.from.dir == dir || c.to.dir == dir || needed.overlaps(c) {
			needed.add(c)
			synced = append(synced, c)
		} else {
			rest = append(rest, c)
		}
	}
	for _, c := range slices.Backward(synced) {
		c.makeDurable()
	}
	slices.Reverse(rest)
	m.unsynced = rest
}

// dependencies is the nodes and slots that a set of changes touch. Changes
// that share one reach the medium in order.
type dependencies struct {
	nodes map[*node]bool
	slots map[slot]bool
}

func (d *dependencies) add(c nameChange) {
	if d.nodes == nil {
		d.nodes, d.slots = map[*node]bool{}, map[slot]bool{}
	}
	d.nodes[c.node], d.slots[c.from], d.slots[c.to] = true, true, true
	delete(d.slots, slot{})
}

func (d *dependencies) overlaps(c nameChange) bool {
	return d.nodes[c.node] || d.slots[c.from] || d.slots[c.to]
}
