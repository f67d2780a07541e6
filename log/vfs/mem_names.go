package vfs

import (
	"cmp"
	"maps"
	"slices"
)

// unsyncedNames is a file system's list of name changes that are not durable: see mem_crash.go. It is indexed so
// that the sync of a directory costs only as much as it makes durable. The zero value is empty.
type unsyncedNames struct {
	added int
	// inDir has the changes from or to each directory.
	inDir map[*node]map[*unsyncedName]bool
	// The latest change of each node, and of each directory entry.
	lastOfNode  map[*node]*unsyncedName
	lastOfEntry map[dirEntry]*unsyncedName
}

type unsyncedName struct {
	nameChange
	number int
	// needs holds the previous change of its node and of each of its entries, or nil for none.
	needs   []*unsyncedName
	durable bool
}

// entries returns the one or two directory entries that the change touches.
func (c nameChange) entries() []dirEntry {
	return slices.DeleteFunc([]dirEntry{c.from, c.to}, func(e dirEntry) bool { return e.dir == nil })
}

func (u *unsyncedNames) add(change nameChange) {
	if u.inDir == nil {
		u.inDir = map[*node]map[*unsyncedName]bool{}
		u.lastOfNode = map[*node]*unsyncedName{}
		u.lastOfEntry = map[dirEntry]*unsyncedName{}
	}
	u.added++
	c := &unsyncedName{nameChange: change, number: u.added}
	c.needs = []*unsyncedName{u.lastOfNode[c.node], u.lastOfEntry[c.from], u.lastOfEntry[c.to]}
	u.lastOfNode[c.node] = c
	for _, e := range c.entries() {
		u.lastOfEntry[e] = c
		if u.inDir[e.dir] == nil {
			u.inDir[e.dir] = map[*unsyncedName]bool{}
		}
		u.inDir[e.dir][c] = true
	}
}

// syncDir makes the changes in dir durable, together with the earlier ones elsewhere that they build on.
func (u *unsyncedNames) syncDir(dir *node) {
	for c := range u.inDir[dir] {
		u.sync(c)
	}
}

// sync makes a change durable after those that it needs. Changes with no such tie can go in any order.
func (u *unsyncedNames) sync(c *unsyncedName) {
	if c == nil || c.durable {
		return
	}
	for _, earlier := range c.needs {
		u.sync(earlier)
	}
	c.makeDurable()
	c.durable = true
	c.needs = nil
	if u.lastOfNode[c.node] == c {
		delete(u.lastOfNode, c.node)
	}
	for _, e := range c.entries() {
		if u.lastOfEntry[e] == c {
			delete(u.lastOfEntry, e)
		}
		delete(u.inDir[e.dir], c)
		if len(u.inDir[e.dir]) == 0 {
			delete(u.inDir, e.dir)
		}
	}
}

// inOrder returns the changes, oldest first.
func (u *unsyncedNames) inOrder() (changes []nameChange) {
	var all []*unsyncedName
	for _, inDir := range u.inDir {
		all = slices.AppendSeq(all, maps.Keys(inDir))
	}
	slices.SortFunc(all, func(a, b *unsyncedName) int { return cmp.Compare(a.number, b.number) })
	for _, c := range slices.Compact(all) { // a rename can be in two directories
		changes = append(changes, c.nameChange)
	}
	return changes
}
