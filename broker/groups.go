package broker

import (
	"context"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica"
)

// A groupLoader passes the controller's updates to the replicas, and gives the
// coordinator the partitions of the offsets topic that they come to lead.
type groupLoader struct {
	*replica.Manager
	groups *coordinator.Coordinator
	loaded map[int32]brokerkit.PartitionState
}

func newGroupLoader(replicas *replica.Manager, groups *coordinator.Coordinator) *groupLoader {
	return &groupLoader{replicas, groups, map[int32]brokerkit.PartitionState{}}
}

// deleted is the epoch that tells the coordinator to forget a partition's epochs.
const deleted = -1

func (g *groupLoader) Apply(ctx context.Context, update brokerkit.Update) error {
	if err := g.Manager.Apply(ctx, update); err != nil {
		return err
	}
	// A partition can end by a new leader, a removal, or being left out of a full
	// update. The replicas have already worked out which did.
	for index, state := range g.loaded {
		if _, leading := g.leading(state); !leading {
			g.groups.Unload(index, deleted)
			delete(g.loaded, index)
		}
	}
	for _, state := range update.Partitions {
		if state.Topic != topicname.Offsets {
			continue
		}
		if p, leading := g.leading(state); leading {
			g.groups.Load(state.Partition, state.LeaderEpoch, p.Journal(state.LeaderEpoch))
			g.loaded[state.Partition] = state
		}
	}
	return nil
}

// leading reports whether this broker leads the partition in the epoch that state has.
func (g *groupLoader) leading(state brokerkit.PartitionState) (*replica.Partition, bool) {
	p, err := g.Partition(state.TopicPartition)
	if err != nil {
		return nil, false
	}
	now := p.Status()
	return p, now.Leading && now.TopicID == state.TopicID && now.LeaderEpoch == state.LeaderEpoch
}

// watchDeletions drops what is remembered of each topic that is deleted.
func (b *Broker) watchDeletions() {
	for known := b.node.Metadata(); ; {
		changed, now := b.node.Changed(), b.node.Metadata()
		for _, t := range known.Topics() {
			if _, exists := now.TopicByID(t.ID); !exists {
				b.groups.ForgetTopic(t.Name, t.ID)
				b.producer.forget(t.ID)
			}
		}
		known = now
		select {
		case <-changed:
		case <-b.ctx.Done():
			return
		}
	}
}
