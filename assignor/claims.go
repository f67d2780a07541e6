package assignor

// contested is the owner, in place of a member's number, of a partition whose newest claims tie.
const contested int32 = -2

// A claim is the partitions that one member says it owns, and the generation in which it got them.
// Partitions that the group does not have are left out.
type claim struct {
	generation int32
	partitions []int32 // by their numbers in the layout
}

// ownedClaim reads the claim in a member's subscription.
func ownedClaim(l *layout, m *Member, c *claim) {
	c.generation = max(m.Generation, NoGeneration)
	c.partitions = c.partitions[:0]
	for name, partitions := range m.Owned {
		if t, ok := l.byName[name]; ok {
			for _, p := range partitions {
				c.add(&l.topics[t], p)
			}
		}
	}
}

// eagerClaim is ownedClaim, but falls back on the user data of Kafka's eager sticky strategy. Its
// members own nothing while they join, and list there what they had.
func eagerClaim(l *layout, m *Member, c *claim) {
	if len(m.Owned) > 0 || !c.readStickyData(l, m.UserData) {
		ownedClaim(l, m, c)
	}
}

// cooperativeClaim is ownedClaim, but also finds the generation of a client whose subscription
// predates the field for it (KIP-792). The Java client sends just the generation as its user data,
// and librdkafka sends the user data of the eager strategy.
func cooperativeClaim(l *layout, m *Member, c *claim) {
	generation := max(m.Generation, NoGeneration)
	if generation == NoGeneration {
		if len(m.UserData) == 4 {
			generation = max(int32At(m.UserData, 0), NoGeneration)
		} else if c.readStickyData(l, m.UserData) {
			generation = c.generation
		}
	}
	ownedClaim(l, m, c)
	c.generation = generation
}

func (c *claim) add(t *topic, p int32) {
	if p >= 0 && p < t.Partitions {
		c.partitions = append(c.partitions, t.first+p)
	}
}

// readStickyData reads partition lists and, if one follows, a generation. It
// reports whether the data has that form.
func (c *claim) readStickyData(l *layout, data []byte) bool {
	if len(data) < 4 {
		return false
	}
	c.generation = NoGeneration
	c.partitions = c.partitions[:0]
	at := 4
	next := 0
	for n := int32At(data, 0); n > 0; n-- {
		var name, partitions []byte
		name, partitions, at = listAt(data, at)
		if at < 0 {
			return false
		}
		// Most members list most topics, in order, so try the next before hashing.
		if next == len(l.topics) || l.topics[next].Name != string(name) {
			t, ok := l.byName[string(name)]
			if !ok {
				continue
			}
			next = int(t)
		}
		for i := range len(partitions) / 4 {
			c.add(&l.topics[next], int32At(partitions, i))
		}
		next++
	}
	if len(data)-at >= 4 {
		c.generation = max(int32At(data[at:], 0), NoGeneration)
	}
	return true
}

// resolveClaims returns, for each partition, the member with the newest claim to it,
// or nobody, or contested. That member may no longer subscribe to the topic.
func (l *layout) resolveClaims(read func(*layout, *Member, *claim)) []int32 {
	var (
		owners      = l.unassigned()
		generations = make([]int32, len(l.members))
		ties        = make(map[int32]int32) // by partition, the newest generation with two claims
		c           claim
	)
	for m, member := range l.members {
		read(l, member, &c)
		generations[m] = c.generation
		for _, p := range c.partitions {
			if other := owners[p]; other == nobody || generations[other] < c.generation {
				owners[p] = int32(m)
			} else if other != int32(m) && generations[other] == c.generation {
				ties[p] = c.generation
			}
		}
	}
	for p, generation := range ties {
		if generations[owners[p]] == generation {
			owners[p] = contested
		}
	}
	return owners
}
