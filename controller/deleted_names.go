package controller

import "sync"

// deletedNamesKept is the least number of deletions that a node remembers.
const deletedNamesKept = 10_000

// deletedNames holds the names of the topics that were deleted last, in two generations. The older
// is dropped when the newer is full.
type deletedNames struct {
	mu           sync.Mutex
	newer, older map[string]bool
}

func (d *deletedNames) add(names []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range names {
		if d.newer == nil || len(d.newer) == deletedNamesKept {
			d.older = d.newer
			d.newer = map[string]bool{}
		}
		d.newer[name] = true
	}
}

func (d *deletedNames) has(name string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.newer[name] || d.older[name]
}

// SawDeleted reports whether a topic of that name has left the node's metadata since the node started. It
// does so before [Node.Metadata] shows that. It may forget all but the last 10,000 names.
func (n *Node) SawDeleted(name string) bool { return n.deleted.has(name) }
