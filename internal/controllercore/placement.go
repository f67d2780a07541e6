package controllercore

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// PlacementRequest asks where new partitions, numbered from First, are to go.
type PlacementRequest struct {
	Topic             string
	First             int32
	Partitions        int
	ReplicationFactor int
	Brokers           []Candidate
}

// Candidate is a broker that may be given replicas.
type Candidate struct {
	ID   brokerkit.BrokerID
	Rack string
	// Replicas counts the partitions that it holds, Leaders those that prefer it.
	Replicas, Leaders int
}

// brokerLoad counts the partitions that a broker holds, and those that prefer it as leader.
type brokerLoad struct{ replicas, leaders int }

// addLoad adds one partition's replicas to their brokers' loads, or subtracts them if by is -1.
func (c *Core) addLoad(replicas ids, by int) {
	for i, id := range replicas {
		l := c.brokerLoads[id]
		l.replicas += by
		if i == 0 {
			l.leaders += by
		}
		c.brokerLoads[id] = l
	}
}

// assign returns the given assignment or, if that is empty, a new one, having checked it.
func (c *Core) assign(req PlacementRequest, assignment [][]brokerkit.BrokerID) ([][]brokerkit.BrokerID, error) {
	switch {
	case int(req.First)+req.Partitions > MaxPartitionsPerTopic:
		return nil, refusef(ErrLimit, "topic %q would pass the limit of %d partitions in a topic", req.Topic, MaxPartitionsPerTopic)
	case c.partitionCount+req.Partitions > MaxPartitionsPerCluster:
		return nil, refusef(ErrLimit, "topic %q would take the cluster past its limit of %d partitions", req.Topic, MaxPartitionsPerCluster)
	case len(assignment) > 0:
		return assignment, cmp.Or(c.checkAssignment(req, assignment), c.checkPartitionLimits(req.Topic, assignment...))
	}
	var err error
	if req.Brokers, err = c.candidates(req); err != nil {
		return nil, err
	}
	req.Brokers = c.withinPartitionLimits(req)
	assignment, err = c.cfg.Place(req)
	if err == nil {
		err = c.checkAssignment(req, assignment)
	}
	if err != nil {
		return nil, refusef(ErrInvalidAssignment, "placing topic %q: %v", req.Topic, err)
	}
	return assignment, c.checkPartitionLimits(req.Topic, assignment...)
}

// candidates returns the active brokers that have room. If they are too few, full ones make
// up the number, and then, as in Kafka, those that are down. Both catch up when they can. Of those that are
// down, the last to die come first, since a broker that is long gone may never return.
func (c *Core) candidates(req PlacementRequest) ([]Candidate, error) {
	known := c.assignableBrokers()
	active := known.where(c.isActive)
	if req.ReplicationFactor > len(known) {
		remedy := "ask for fewer or set default.replication.factor"
		internal, isInternal := settings.ForInternalTopic(req.Topic, c.cfg.Settings)
		if isInternal {
			remedy = "set " + internal.ReplicationSetting
		}
		kind := ErrInvalidReplicationFactor
		if isInternal || req.ReplicationFactor <= c.staticSettings.ReplicationFactor { // the settings expect that many
			kind = ErrTooFewBrokers
		}
		return nil, refusef(kind, "topic %q needs %d replicas, but the number of brokers is %d: start more brokers, or %s",
			req.Topic, req.ReplicationFactor, len(known), remedy)
	}
	if len(active) == 0 {
		return nil, refusef(ErrTooFewBrokers, "topic %q cannot be placed: every broker is down or shutting down", req.Topic)
	}
	count := cmp.Or(len(active.where(c.hasRoom)), len(active))
	diedAt := func(id brokerkit.BrokerID) int64 { return cmp.Or(c.brokers[id].DiedAt, math.MaxInt64) }
	byDeath := slices.SortedStableFunc(slices.Values(known), func(a, b brokerkit.BrokerID) int { return cmp.Compare(diedAt(b), diedAt(a)) })
	chosen := c.roomFirst(active).with(byDeath...)[:max(count, req.ReplicationFactor)]
	var candidates []Candidate
	for _, id := range known.where(chosen.has) {
		candidates = append(candidates, Candidate{ID: id, Rack: c.brokers[id].Rack, Replicas: c.brokerLoads[id].replicas, Leaders: c.brokerLoads[id].leaders})
	}
	return candidates, nil
}

func (c *Core) checkAssignment(req PlacementRequest, assignment [][]brokerkit.BrokerID) error {
	if len(assignment) != req.Partitions {
		return refusef(ErrInvalidAssignment, "the assignment has %d partitions, not %d", len(assignment), req.Partitions)
	}
	for i, replicas := range assignment {
		tp := brokerkit.TopicPartition{Topic: req.Topic, Partition: req.First + int32(i)}
		if err := c.checkReplicas(tp, replicas, nil); err != nil {
			return err
		}
		if len(replicas) != req.ReplicationFactor {
			return refusef(ErrInvalidAssignment, "%s has %d replicas, but the topic's replication factor is %d", tp, len(replicas), req.ReplicationFactor)
		}
		if !slices.ContainsFunc(replicas, c.isActive) {
			return refusef(ErrInvalidAssignment, "every replica of %s is down or shutting down", tp)
		}
	}
	return nil
}

// checkReplicas judges the replicas that a partition is to have in place of its current ones.
func (c *Core) checkReplicas(tp brokerkit.TopicPartition, replicas, current ids) error {
	if len(replicas) == 0 {
		return refusef(ErrInvalidAssignment, "%s has no replicas", tp)
	}
	for i, id := range replicas {
		if c.brokers[id] == nil {
			return refusef(ErrInvalidAssignment, "%s names broker %d, which has never registered", tp, id)
		}
		if c.brokers[id].Unregistered {
			return refusef(ErrInvalidAssignment, "%s names broker %d, which is unregistered", tp, id)
		}
		if c.retirement(id) != "" && !current.has(id) {
			return refusef(ErrInvalidAssignment, "%s names broker %d, which is %s", tp, id, c.retirement(id))
		}
		if replicas[:i].has(id) {
			return refusef(ErrInvalidAssignment, "%s names broker %d twice", tp, id)
		}
	}
	return nil
}

// Spread places each partition on as many racks as it can and, subject to that,
// gives the brokers equal numbers of replicas and of leaders, to within one.
//
// It works in rounds of as many partitions as there are brokers. Each round takes
// replicas in turn from a ring of the brokers, which leaves every broker with
// the same share; a last, short round favours the brokers that the ring puts first.
func Spread(req PlacementRequest) ([][]brokerkit.BrokerID, error) {
	if req.ReplicationFactor < 1 || req.ReplicationFactor > len(req.Brokers) {
		return nil, fmt.Errorf("%d replicas do not fit on %d brokers", req.ReplicationFactor, len(req.Brokers))
	}
	ring := make([]*ringEntry, len(req.Brokers))
	seed := uint64(0)
	for i, b := range req.Brokers {
		ring[i] = &ringEntry{Candidate: b}
		seed += uint64(b.Replicas)
	}
	// Shuffling varies who follows whom, so that a dead leader's work is shared out.
	random := rand.New(rand.NewPCG(seed, 0))
	var assignment [][]brokerkit.BrokerID
	for i := range req.Partitions {
		if i%len(ring) == 0 {
			if seed > 0 || i > 0 { // a cluster's first partitions go in order of id
				random.Shuffle(len(ring), func(a, b int) { ring[a], ring[b] = ring[b], ring[a] })
			}
			orderRing(ring)
		}
		assignment = append(assignment, pickReplicas(ring, req.ReplicationFactor))
	}
	return assignment, nil
}

// ringEntry is a candidate, with the replicas and leaders that this request has given it so far.
type ringEntry struct {
	Candidate
	addedReplicas, addedLeaders int
}

// orderRing puts the broker with the fewest leaders first, then the others by
// their numbers of replicas, with the racks taking turns.
func orderRing(ring []*ringEntry) {
	slices.SortStableFunc(ring, func(a, b *ringEntry) int { return cmp.Compare(a.Replicas+a.addedReplicas, b.Replicas+b.addedReplicas) })
	first := slices.MinFunc(ring, func(a, b *ringEntry) int { return cmp.Compare(a.Leaders+a.addedLeaders, b.Leaders+b.addedLeaders) })
	moveToFront(ring, first)

	rackOrder := map[string]int{}
	rackSize := map[string]int{}
	rankInRack := map[*ringEntry]int{}
	for i, s := range ring {
		if rackSize[s.Rack] == 0 {
			rackOrder[s.Rack] = i
		}
		rankInRack[s] = rackSize[s.Rack]
		rackSize[s.Rack]++
	}
	slices.SortFunc(ring, func(a, b *ringEntry) int {
		return cmp.Or(cmp.Compare(rankInRack[a], rankInRack[b]), cmp.Compare(rackOrder[a.Rack], rackOrder[b.Rack]))
	})
}

// pickReplicas chooses one partition's replicas, and puts the preferred leader first.
func pickReplicas(ring []*ringEntry, factor int) []brokerkit.BrokerID {
	rest := slices.Clone(ring)
	inRack := map[string]int{}
	picked := make([]*ringEntry, factor)
	for i := range picked {
		s := slices.MinFunc(rest, func(a, b *ringEntry) int {
			return cmp.Or(cmp.Compare(inRack[a.Rack], inRack[b.Rack]), cmp.Compare(a.addedReplicas, b.addedReplicas))
		})
		moveToFront(rest, s)
		picked[i] = s
		rest = rest[1:]
		inRack[s.Rack]++
		s.addedReplicas++
	}
	moveToFront(picked, slices.MinFunc(picked, func(a, b *ringEntry) int { return cmp.Compare(a.addedLeaders, b.addedLeaders) }))
	picked[0].addedLeaders++
	replicas := make([]brokerkit.BrokerID, factor)
	for i, s := range picked {
		replicas[i] = s.ID
	}
	return replicas
}

func moveToFront(ring []*ringEntry, s *ringEntry) {
	copy(ring[1:], ring[:slices.Index(ring, s)])
	ring[0] = s
}
