package rebalance

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"
)

// Evening out bytes.
//
// One log at a time goes from the fullest broker to the emptiest that can take one, while the two
// differ by more than the tolerance. A log moves only if it closes most of the gap or less, so each
// move leaves the cluster more even, and the step ends.
//
// Moving the largest logs would take the fewest moves, but copy no fewer bytes, and would leave a new
// broker with a few of the busiest partitions and too few to lead its share. So the log is chosen to
// be near the size that evens out the number of replicas as well.

// tolerancePercent is how far two brokers' bytes may differ, as a share of the average.
const tolerancePercent = 10

// sizeClasses holds a broker's large logs, by the number of bits in their size.
type sizeClasses [64][]*partition

// A route is a giver and a taker. It remembers how far it has looked through each of the giver's
// classes, so that a pass looks at a log only once for each taker.
type route struct {
	next      [len(sizeClasses{})]int32
	exhausted bool
}

// A bytesPass makes moves until it finds no more. A move can allow one that the pass has already
// ruled out, so passes repeat.
type bytesPass struct {
	*planner
	averageBytes    int64
	averageReplicas int
	logs            []sizeClasses // by broker
	routes          []*route      // by giver, then by taker
}

func (p *planner) balanceBytes() {
	// A fixed shuffle keeps the moves from all falling on one topic.
	shuffled := slices.DeleteFunc(slices.Clone(p.partitions), func(part *partition) bool { return part.Pinned || part.weight() == 0 })
	rand.New(rand.NewPCG(0, 0)).Shuffle(len(shuffled), func(a, b int) { shuffled[a], shuffled[b] = shuffled[b], shuffled[a] })
	for moved := len(shuffled) > 0; moved; {
		moved = false
		pass := p.newBytesPass(shuffled)
		byBytes := slices.Clone(p.givers)
		for pass.moveOne(byBytes) {
			moved = true
		}
	}
}

func (p *planner) newBytesPass(movable []*partition) *bytesPass {
	pass := &bytesPass{planner: p, logs: make([]sizeClasses, len(p.brokers)), routes: make([]*route, len(p.brokers)*len(p.brokers))}
	for _, b := range p.givers {
		pass.averageBytes += b.bytes
		pass.averageReplicas += b.replicas
	}
	pass.averageBytes /= int64(len(p.givers))
	pass.averageReplicas /= len(p.givers)
	for _, part := range movable {
		class := sizeClass(part.Bytes)
		for _, b := range part.planned {
			pass.logs[b.index][class] = append(pass.logs[b.index][class], part)
		}
	}
	return pass
}

func sizeClass(bytes int64) int { return bits.Len64(uint64(bytes)) }

// moveOne sorts the brokers, and makes one move if it can.
func (pass *bytesPass) moveOne(byBytes []*broker) bool {
	slices.SortStableFunc(byBytes, func(a, b *broker) int { return cmp.Compare(a.bytes, b.bytes) })
	tolerance := pass.averageBytes / 100 * tolerancePercent
	for _, to := range byBytes {
		for _, from := range slices.Backward(byBytes) {
			if to.State != Up || from.bytes-to.bytes <= tolerance {
				break
			}
			if pass.moveBetween(from, to) {
				return true
			}
		}
	}
	return false
}

// moveBetween moves the log that is nearest the best size, if any can move.
func (pass *bytesPass) moveBetween(from, to *broker) bool {
	at := from.index*len(pass.brokers) + to.index
	if pass.routes[at] == nil {
		pass.routes[at] = new(route)
	}
	r := pass.routes[at]
	if r.exhausted {
		return false
	}
	gap := from.bytes - to.bytes
	best := gap / 2
	if lacking := pass.averageReplicas - to.replicas; lacking > 0 && to.bytes < pass.averageBytes {
		best = min(best, (pass.averageBytes-to.bytes)/int64(lacking))
	}
	for distance := range len(r.next) {
		for _, class := range [...]int{sizeClass(best) - distance, sizeClass(best) + distance} {
			if class < 0 || class >= len(r.next) {
				continue
			}
			for logs := pass.logs[from.index][class]; int(r.next[class]) < len(logs); {
				part := logs[r.next[class]]
				r.next[class]++
				if slot := slices.Index(part.planned, from); slot >= 0 && part.Bytes <= gap/3*2 && part.mayMove(slot, to) {
					part.move(slot, to)
					return true
				}
			}
		}
	}
	r.exhausted = true
	return false
}
