package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
)

// Client returns a franz-go client of the cluster, which is closed when the test ends.
// It creates topics on demand.
func (c *Cluster) Client(opts ...kgo.Opt) *kgo.Client {
	c.helper()()
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial), kgo.AllowAutoTopicCreation()}, opts...)...)
	if err != nil {
		c.fatalf("%v", err)
	}
	if c.t != nil {
		c.t.Cleanup(client.Close)
	}
	return client
}

// controllerBroker returns a broker through which to act on the cluster.
func (c *Cluster) controllerBroker() *broker.Broker {
	c.helper()()
	return c.Broker(c.WaitController())
}

// CreateTopic creates a topic, and returns once every broker knows its leaders.
func (c *Cluster) CreateTopic(topic broker.Topic) {
	c.helper()()
	b := c.controllerBroker()
	c.do("create a topic", func(ctx context.Context) error { return b.CreateTopic(ctx, topic) })
	// Only this broker is sure to know of it yet: the controller may have moved.
	if created, exists := b.Controller().Metadata().Topic(topic.Name); exists {
		for _, p := range created.Partitions {
			c.WaitLeader(topic.Name, p.Partition)
		}
	}
}

func (c *Cluster) partitions(topic string) []brokerkit.PartitionState {
	c.helper()()
	t, exists := c.controllerBroker().Controller().Metadata().Topic(topic)
	if !exists {
		c.fatalf("there is no topic %q", topic)
	}
	return t.Partitions
}

// Seed commits records to a topic, creating it if need be, as [broker.Broker.Produce] does.
func (c *Cluster) Seed(topic string, records ...broker.Record) (receipts []broker.Receipt) {
	c.helper()()
	b := c.controllerBroker()
	c.do("seed a topic", func(ctx context.Context) (err error) {
		receipts, err = b.Produce(ctx, topic, records...)
		return err
	})
	return receipts
}

// Read returns a topic's committed records, indexed by partition. They include every transaction whose
// commit has returned, unless an earlier one is still open: a partition ends at that one's first record.
func (c *Cluster) Read(topic string) [][]broker.Record {
	c.helper()()
	records := make([][]broker.Record, len(c.partitions(topic)))
	c.awaitMarkers(topic)
	for i := range records {
		leader := c.Broker(c.WaitLeader(topic, int32(i)))
		c.do("read a topic", func(ctx context.Context) error {
			for rec, err := range leader.Records(ctx, topic, int32(i), broker.Earliest) {
				if err != nil {
					return err
				}
				records[i] = append(records[i], rec)
			}
			return nil
		})
	}
	return records
}

// MoveLeader makes a broker the first replica and the leader of a partition, once it is
// in sync. If it was no replica, it takes the place of the present leader.
func (c *Cluster) MoveLeader(topic string, partition int32, to brokerkit.BrokerID) {
	c.helper()()
	c.Broker(to) // fails the test unless it is running
	tp := brokerkit.TopicPartition{Topic: topic, Partition: partition}
	c.await(fmt.Sprintf("broker %d to lead %s", to, tp), func(ctx context.Context) error {
		state, err := c.agreedState(tp)
		if err != nil || state.Leader == to && state.Replicas[0] == to && len(state.Adding)+len(state.Removing) == 0 {
			return err
		}
		node := c.Broker(state.Leader).Controller()
		if state.Replicas[0] != to {
			displaced := to
			if !slices.Contains(state.Replicas, to) {
				displaced = state.Leader
			}
			others := slices.DeleteFunc(slices.Clone(state.Replicas), func(id brokerkit.BrokerID) bool { return id == displaced })
			refusals, err := node.Reassign(ctx, []controller.Reassignment{{TopicPartition: tp, Replicas: append([]brokerkit.BrokerID{to}, others...)}})
			if err := errors.Join(append(refusals, err)...); err != nil {
				return err
			}
		}
		if _, err := node.ElectLeaders(ctx, controller.PreferredElection, []brokerkit.TopicPartition{tp}); err != nil {
			return err
		}
		return fmt.Errorf("the leader is %d, and the ISR %v of replicas %v", state.Leader, state.ISR, state.Replicas)
	})
}

// MoveController deposes the controller, unless it is the given broker, and lets that win.
func (c *Cluster) MoveController(to brokerkit.BrokerID) {
	c.helper()()
	c.Broker(to) // fails the test unless it is running
	if c.WaitController() == to {
		return
	}
	choose := func(id brokerkit.BrokerID) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forcedController = id
	}
	choose(to)
	defer choose(0)
	c.do("depose the controller", func(ctx context.Context) error {
		_, err := c.store.Commit(ctx, controller.Txn{Then: []controller.Write{{Key: electionKey, Delete: true}}})
		return err
	})
	c.await(fmt.Sprintf("broker %d to be the controller", to), func(context.Context) error {
		controllerID, _, err := c.connectedBrokers()
		if err == nil && controllerID != to {
			err = fmt.Errorf("the controller is %d", controllerID)
		}
		return err
	})
}

// topicName returns the name that a broker knows a topic id by, or nothing.
func (c *cluster) topicName(at brokerkit.BrokerID, id brokerkit.TopicID) string {
	if b := c.running()[at]; b != nil {
		if t, ok := b.Controller().Metadata().TopicByID(id); ok {
			return t.Name
		}
	}
	return ""
}
