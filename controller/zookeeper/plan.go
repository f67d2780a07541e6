package zookeeper

import (
	"fmt"
	"path"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
)

// A plan is one multi.
type plan struct {
	ops   []any // as the client takes them
	bytes int
	// partial is set when the multi only deletes descendants, to make room.
	partial bool
	// lastOps holds, for each write, the index of its last operation, or -1 for a delete.
	lastOps []int

	acl  func(znode string) []zk.ACL
	seen tree
}

// anyVersion makes an operation unconditional.
const anyVersion = -1

// makePlan returns the multi that applies txn to seen, which it changes.
func makePlan(txn controller.Txn, seen tree, acl func(znode string) []zk.ACL) (*plan, error) {
	p := &plan{acl: acl, seen: seen}
	for _, c := range txn.If {
		if version(seen.stats[c.Key]) != c.Version {
			return nil, fmt.Errorf("%w: %s", controller.ErrConflict, c.Key)
		}
		p.requireUnchanged(c.Key)
	}
	guards, guardBytes := len(p.ops), p.bytes
	for _, znode := range seen.descendants {
		p.delete(znode)
	}
	for _, w := range txn.Then {
		p.write(w)
	}
	if p.bytes <= maxPacket {
		return p, nil
	}
	if len(seen.descendants) == 0 {
		return nil, fmt.Errorf("%w: with the ancestors it creates, it does not fit ZooKeeper's packet", controller.ErrInvalidTxn)
	}
	p.ops = p.ops[:guards]
	p.bytes = guardBytes
	p.partial = true
	for _, znode := range seen.descendants {
		if len(p.ops) > guards && p.bytes+opBytes+len(znode) > maxPacket {
			break
		}
		p.delete(znode)
	}
	return p, nil
}

// requireUnchanged makes the multi fail unless znode is still as it was seen. ZooKeeper
// cannot check for absence, but it can create a znode and delete it again.
func (p *plan) requireUnchanged(znode string) {
	if stat := p.seen.stats[znode]; stat != nil {
		p.add(&zk.CheckVersionRequest{Path: znode, Version: stat.Version}, znode, nil)
		return
	}
	for p.seen.stats[path.Dir(znode)] == nil {
		znode = path.Dir(znode)
	}
	p.create(znode, nil, zk.FlagPersistent)
	p.delete(znode)
}

func (p *plan) write(w controller.Write) {
	stat := p.seen.stats[w.Key]
	switch {
	case w.Delete:
		if stat != nil {
			p.delete(w.Key)
		} else {
			p.requireUnchanged(w.Key) // or one created since the read would survive the delete
		}
		p.lastOps = append(p.lastOps, -1)
		return
	case w.Ephemeral && stat != nil:
		// A znode's owner is set only when it is created, so create it anew. That resets its
		// version to 0. If it was 0 before, set it too, since a write must change the version.
		p.delete(w.Key)
		p.create(w.Key, w.Value, zk.FlagEphemeral)
		if stat.Version == 0 {
			p.set(w.Key, w.Value)
		}
	case w.Ephemeral:
		p.createWithAncestors(w.Key, w.Value, zk.FlagEphemeral)
	case stat != nil:
		p.set(w.Key, w.Value)
	default:
		p.createWithAncestors(w.Key, w.Value, zk.FlagPersistent)
	}
	p.lastOps = append(p.lastOps, len(p.ops)-1)
}

func (p *plan) createWithAncestors(znode string, data []byte, flags int32) {
	if parent := path.Dir(znode); p.seen.stats[parent] == nil {
		p.createWithAncestors(parent, nil, zk.FlagPersistent)
	}
	p.create(znode, data, flags)
	p.seen.stats[znode] = new(zk.Stat)
}

func (p *plan) create(znode string, data []byte, flags int32) {
	p.add(&zk.CreateRequest{Path: znode, Data: data, Acl: p.acl(znode), Flags: flags}, znode, data)
	p.bytes += createBytes - opBytes
}

func (p *plan) set(znode string, data []byte) {
	p.add(&zk.SetDataRequest{Path: znode, Data: data, Version: anyVersion}, znode, data)
}

func (p *plan) delete(znode string) {
	p.add(&zk.DeleteRequest{Path: znode, Version: anyVersion}, znode, nil)
}

func (p *plan) add(op any, znode string, data []byte) {
	p.ops = append(p.ops, op)
	p.bytes += opBytes + len(znode) + len(data)
}

// versions returns what each write left, given the multi's results.
func (p *plan) versions(results []zk.MultiResponse) []controller.Version {
	versions := make([]controller.Version, len(p.lastOps))
	for i, op := range p.lastOps {
		switch {
		case op < 0:
		case results[op].Stat != nil:
			versions[i] = version(results[op].Stat)
		default:
			versions[i] = version(new(zk.Stat)) // newly created
		}
	}
	return versions
}
