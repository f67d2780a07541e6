package controllercore

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// Check returns an error if the state breaks an invariant. The invariants hold after every event.
func (c *Core) Check() error {
	recount := &Core{brokerLoads: map[brokerkit.BrokerID]brokerLoad{}}
	for _, name := range sortedKeys(c.topics) {
		for _, p := range c.topics[name].partitions {
			recount.partitionCount++
			recount.addLoad(p.Replicas, 1)
			if err := c.checkPartition(p); err != nil {
				return fmt.Errorf("%s %+v: %w", p.name(), p.partitionRecord, err)
			}
		}
	}
	loaded := maps.Clone(c.brokerLoads)
	maps.DeleteFunc(loaded, func(_ brokerkit.BrokerID, l brokerLoad) bool { return l == brokerLoad{} })
	if recount.partitionCount != c.partitionCount || !maps.Equal(recount.brokerLoads, loaded) {
		return fmt.Errorf("counted %d partitions and %v, but there are %d and %v", c.partitionCount, loaded, recount.partitionCount, recount.brokerLoads)
	}
	return nil
}

func (c *Core) checkPartition(p *partition) error {
	if p.damaged {
		return nil
	}
	healthy := c.healthyISR(&p.partitionRecord)
	isDead := func(id brokerkit.BrokerID) bool { return c.liveness(id) == dead }
	switch {
	case p.Leader != brokerkit.NoBroker && isDead(p.Leader):
		return errors.New("the leader is dead")
	case p.Leader == brokerkit.NoBroker && len(healthy) > 0:
		return errors.New("it has no leader, though a sound replica could be")
	case len(healthy) > 0 && (len(p.Suspect)+len(p.Lost) > 0 || slices.ContainsFunc(p.ISR, p.Failed.has)):
		return errors.New("the ISR keeps a doubtful member beside a sound one")
	case slices.ContainsFunc(p.Replicas, c.isRetired):
		return errors.New("it has a replica on a retired broker")
	case slices.ContainsFunc(p.ISR.without(p.Suspect...), isDead):
		return errors.New("a dead member of the ISR is not suspect")
	}
	return errors.Join(p.check(), c.checkRoom(p))
}

// check returns an error if the record contradicts itself.
func (r *partitionRecord) check() error {
	switch {
	case len(r.target()) == 0 || !r.Replicas.distinct() || !r.ISR.distinct() || slices.Min(r.Replicas) < 0:
		return errors.New("its replicas are none, repeat or are not brokers")
	case len(slices.Concat(r.Suspect, r.Lost).without(r.ISR...)) > 0:
		return errors.New("it doubts a member that its ISR lacks")
	case slices.ContainsFunc(r.ELR, r.ISR.has):
		return errors.New("its ELR overlaps its ISR")
	case r.Distrusted && r.Leader != brokerkit.NoBroker:
		return errors.New("it is distrusted, and has a leader")
	case slices.Concat(r.Suspect, r.Lost, r.Failed).has(r.Leader):
		return errors.New("its leader has restarted or is without its log")
	case len(slices.Concat(r.ISR, r.ELR, r.Removing, r.Original, r.Failed).without(r.Replicas...)) > 0:
		return errors.New("it lists a broker that is not among its replicas")
	case r.Leader != brokerkit.NoBroker && (len(r.ISR) == 0 || r.ISR[0] != r.Leader):
		return errors.New("its ISR does not begin with its leader")
	case slices.ContainsFunc(r.Removed, r.Replicas.has):
		return errors.New("it removes a replica that it keeps")
	case r.Original == nil && (len(r.Removing) > 0 || r.Managed), r.Original != nil && len(r.Original) == 0:
		return errors.New("it is being reassigned from nowhere")
	}
	return nil
}
