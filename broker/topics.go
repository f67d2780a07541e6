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
	if err := b.create(ctx, topic, controller.AdminOptions{}); err != nil {
		return fmt.Errorf("broker: create topic %q: %w", topic.Name, err)
	}
	return nil
}

func (b *Broker) create(ctx context.Context, topic Topic, opts controller.AdminOptions) error {
	results, err := b.node.CreateTopics(ctx, []Topic{topic}, opts)
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return results[0].Err
}

// findTopic returns a topic's metadata, after creating it if it is missing and
// create is set. Only the controller can say that it is missing, for this broker
// may not have heard of it yet.
func (b *Broker) findTopic(ctx context.Context, name string, create bool) (*controller.Topic, error) {
	if create {
		t, err := b.node.EnsureTopic(ctx, Topic{Name: name})
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		return t, nil
	}
	if t, ok := b.node.Metadata().Topic(name); ok {
		return t, nil
	}
	// Any reply brings the metadata up to date.
	if err := b.create(ctx, Topic{Name: name}, controller.AdminOptions{ValidateOnly: true}); err != nil && ctx.Err() != nil {
		return nil, err
	}
	if t, ok := b.node.Metadata().Topic(name); ok {
		return t, nil
	}
	return nil, controller.ErrUnknownTopic
}
