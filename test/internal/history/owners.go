package history

// owners checks that no two members of a KIP-848 group own one partition at once.
//
// A member that the coordinator has removed goes on believing that it owns its partitions, and the
// protocol allows that. It promises only that no heartbeat of that member is accepted again. So a
// member certainly owned a partition from no later than the answer that assigned it, until no
// earlier than the sending of its last accepted heartbeat before it gave the partition up.
type owners struct {
	*Verdict
	all  []*ownership // in order of their beginnings
	open map[owned]*ownership
}

type owned struct{ client, log string }

// An ownership that only one heartbeat proves has a span that ends before it begins. It was then
// held at some instant between the two.
type ownership struct {
	owned
	span
}

func newOwners(v *Verdict) *owners { return &owners{Verdict: v, open: map[owned]*ownership{}} }

func (o *owners) take(e Event) {
	key := owned{e.Client, e.Log}
	switch e.Kind {
	case Owned:
		if o.open[key] == nil {
			o.open[key] = &ownership{owned: key, span: span{from: e.At}}
			o.all = append(o.all, o.open[key])
		}
		o.open[key].to = e.Began
	case Revoked:
		delete(o.open, key)
	}
}

func (o *owners) judge() {
	var spans []span
	earlier := map[string][]*ownership{} // by log
	for _, next := range o.all {
		for _, previous := range earlier[next.log] {
			if previous.to > next.from && next.to > previous.from {
				o.report(TwoOwners, "%s owned %s from %v to %v, and %s was assigned it at %v",
					previous.client, next.log, previous.from, previous.to, next.client, next.from)
			}
		}
		earlier[next.log] = append(earlier[next.log], next)
		spans = append(spans, next.span)
	}
	o.FaultsWhileOwned = o.faultsDuring(spans)
}
