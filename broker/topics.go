package broker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/controller"
)

// Topic describes a topic to create. Only its name is required.
type Topic = controller.TopicSpec

// CreateTopic creates a topic, and returns once it can be written to. If the name
// is taken, the error matches [controller.ErrTopicExists].
func (b *Broker) CreateTopic(ctx context.Context, topic Topic) error {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	results, err := b.node.CreateTopics(ctx, []Topic{topic}, controller.AdminOptions{})
	if err == nil {
		err = results[0].Err
	} else {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if err != nil {
		return fmt.Errorf("broker: create topic %q: %w", topic.Name, err)
	}
	return nil
}

// findTopic returns a topic's metadata, after creating it if it is missing and create is set.
func (b *Broker) findTopic(ctx context.Context, name string, create bool) (t *controller.Topic, err error) {
	if create {
		t, err = b.node.EnsureTopic(ctx, Topic{Name: name})
	} else {
		t, err = b.node.FindTopic(ctx, name)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return t, nil
}
