package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// askCoordinator calls ask on each connected broker, until it finds the group's coordinator.
func (c *cluster) askCoordinator(ask func(*broker.Broker) error) error {
	_, members, err := c.connectedBrokers()
	for _, b := range members {
		err = ask(b)
		if !errors.Is(err, coordinator.ErrNotCoordinator) {
			return err
		}
	}
	return err
}

// WaitGroup waits until a group of any type has that many members and each has been given its
// partitions, or with zero is empty, and describes it.
//
// For a consumer or share group, Generation is its epoch and Protocol its assignor. Its members have no
// Metadata, and [assignor.DecodeAssignment] reads their Assignment as it does a classic consumer's.
func (c *Cluster) WaitGroup(group string, members int) (d coordinator.Description) {
	c.helper()()
	c.await(fmt.Sprintf("group %q to be stable with %d members", group, members), func(ctx context.Context) error {
		return c.askCoordinator(func(b *broker.Broker) (err error) {
			d, err = describeAnyGroup(ctx, b, group)
			if err == nil && (len(d.Members) != members || d.State != coordinator.Stable && d.State != coordinator.Empty) {
				err = fmt.Errorf("it is %v with %d", d.State, len(d.Members))
			}
			return err
		})
	})
	return d
}

// describeAnyGroup tries each type in turn, since each call reports a group of another as missing.
func describeAnyGroup(ctx context.Context, b *broker.Broker, group string) (coordinator.Description, error) {
	d, err := b.Groups().Describe(ctx, group)
	if errors.Is(err, coordinator.ErrGroupNotFound) {
		d, err = describeConsumerGroup(ctx, b, group)
	}
	if errors.Is(err, coordinator.ErrGroupNotFound) {
		d, err = describeShareGroup(ctx, b, group)
	}
	return d, err
}

func describeConsumerGroup(ctx context.Context, b *broker.Broker, group string) (d coordinator.Description, err error) {
	g, err := b.Groups().DescribeConsumerGroup(ctx, group)
	if err != nil {
		return d, err
	}
	if g.State == coordinator.Assigning && g.AssignmentError != nil {
		return d, fmt.Errorf("its assignment fails: %w", g.AssignmentError)
	}
	d.Summary = coordinator.Summary{Group: group, State: g.State, ProtocolType: "consumer", Generation: g.Epoch, Type: coordinator.ConsumerGroup}
	d.Protocol = g.Assignor
	for _, m := range g.Members {
		assignment, err := encodeAssigned(b.Controller().Metadata(), m.Assigned)
		if err != nil {
			return d, err
		}
		d.Members = append(d.Members, coordinator.Member{ID: m.MemberID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost, Assignment: assignment})
	}
	return d, nil
}

// describeShareGroup fails until the members have their partitions, which the state does not show.
func describeShareGroup(ctx context.Context, b *broker.Broker, group string) (d coordinator.Description, err error) {
	g, err := b.Groups().DescribeShareGroup(ctx, group)
	if err != nil {
		return d, err
	}
	metadata := b.Controller().Metadata()
	if err := checkShareAssignment(metadata, g); err != nil {
		return d, errors.Join(err, g.AssignmentError)
	}
	d.Summary = coordinator.Summary{Group: group, State: g.State, ProtocolType: "share", Generation: g.Epoch, Type: coordinator.ShareGroup}
	d.Protocol = g.Assignor
	for _, m := range g.Members {
		assignment, err := encodeAssigned(metadata, m.Assigned)
		if err != nil {
			return d, err
		}
		d.Members = append(d.Members, coordinator.Member{ID: m.MemberID, ClientID: m.ClientID, ClientHost: m.ClientHost, Assignment: assignment})
	}
	return d, nil
}

func checkShareAssignment(metadata *controller.Metadata, g coordinator.ShareDescription) error {
	assigned := map[coordinator.TopicIDPartition]bool{}
	subscribed := map[string]bool{}
	for _, m := range g.Members {
		if g.TargetEpoch != g.Epoch || !slices.Equal(m.Assigned, m.Target) {
			return fmt.Errorf("member %q has yet to be given its partitions", m.MemberID)
		}
		for _, p := range m.Assigned {
			assigned[p] = true
		}
		for _, name := range m.Topics {
			subscribed[name] = true
		}
	}
	for name := range subscribed {
		topic, exists := metadata.Topic(name)
		if !exists {
			continue
		}
		for _, p := range topic.Partitions {
			if !assigned[coordinator.TopicIDPartition{TopicID: topic.ID, Partition: p.Partition}] {
				return fmt.Errorf("no member has %s", p.TopicPartition)
			}
		}
	}
	return nil
}

func encodeAssigned(metadata *controller.Metadata, assigned []coordinator.TopicIDPartition) ([]byte, error) {
	byTopic := map[string][]int32{}
	for _, p := range assigned {
		if topic, ok := metadata.TopicByID(p.TopicID); ok {
			byTopic[topic.Name] = append(byTopic[topic.Name], p.Partition)
		}
	}
	return assignor.EncodeAssignment(assignor.Share{Partitions: byTopic})
}

// WaitCommitted waits until a group has committed an offset, or a later one. For a share group that
// means that it has finished with every record before the offset.
func (c *Cluster) WaitCommitted(group, topic string, partition int32, offset int64) {
	c.helper()()
	tp := brokerkit.TopicPartition{Topic: topic, Partition: partition}
	c.await(fmt.Sprintf("group %q to commit offset %d of %s", group, offset, tp), func(ctx context.Context) error {
		return c.askCoordinator(func(b *broker.Broker) error {
			switch committed, err := committedOffset(ctx, b, group, tp); {
			case err != nil:
				return err
			case committed < 0:
				return errors.New("it has committed none")
			case committed < offset:
				return fmt.Errorf("it has committed %d", committed)
			}
			return nil
		})
	})
}

// committedOffset returns a negative number if the group has none.
func committedOffset(ctx context.Context, b *broker.Broker, group string, tp brokerkit.TopicPartition) (int64, error) {
	groups, partitions := b.Groups(), []brokerkit.TopicPartition{tp}
	_, err := groups.DescribeShareGroup(ctx, group)
	if errors.Is(err, coordinator.ErrNotCoordinator) {
		return -1, err
	}
	if err == nil {
		started, err := groups.ShareOffsets(ctx, group, partitions)
		if err != nil {
			return -1, err
		}
		if started[0].StartOffset < 0 {
			return -1, started[0].Err
		}
		return started[0].StartOffset, nil
	}
	committed, err := groups.Offsets(ctx, group, partitions)
	if err != nil || len(committed) == 0 {
		return -1, err
	}
	return committed[0].Offset, nil
}
