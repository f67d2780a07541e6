package controller

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Await returns the node's metadata once it satisfies done, which is asked now and
// after each change. It fails when ctx ends or the node stops.
func (n *Node) Await(ctx context.Context, done func(*Metadata) bool) (*Metadata, error) {
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	var m *Metadata
	err := n.updated.waitUntil(ctx, func() bool {
		m = n.Metadata()
		return done(m)
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// DeletedTopics yields each topic that leaves the node's metadata after this call,
// as it last was. It ends when ctx does or the node stops. A topic that comes and goes
// while the loop's body runs is not seen. Nor is one that leaves while [Metadata.Restored]
// is set, since the store may only have forgotten it.
func (n *Node) DeletedTopics(ctx context.Context) iter.Seq[*Topic] {
	known := n.Metadata()
	return func(yield func(*Topic) bool) {
		for {
			now, err := n.Await(ctx, func(m *Metadata) bool { return m != known })
			if err != nil {
				return
			}
			for _, name := range known.topicsMissingFrom(now) {
				if t, _ := known.Topic(name); !now.Restored && !yield(t) {
					return
				}
			}
			known = now
		}
	}
}

// FindTopic returns the topic of that name, or [ErrUnknownTopic]. Unlike
// [Metadata.Topic] it finds one that another broker has only just created, for it asks
// the controller before it says that a topic is missing.
func (n *Node) FindTopic(ctx context.Context, name string) (*Topic, error) {
	if t, ok := n.Metadata().Topic(name); ok {
		return t, nil
	}
	// A validate-only request changes nothing, and any reply brings the metadata up to date.
	if _, err := n.CreateTopics(ctx, []TopicSpec{{Name: name}}, AdminOptions{ValidateOnly: true}); err != nil {
		return nil, err
	}
	if t, ok := n.Metadata().Topic(name); ok {
		return t, nil
	}
	return nil, fmt.Errorf("controller: %q: %w", name, ErrUnknownTopic)
}

// EnsureTopic returns the topic of spec's name, after creating it if there is none.
// One that exists is returned as it is, whatever else spec says. So every broker can
// call it as it starts.
func (n *Node) EnsureTopic(ctx context.Context, spec TopicSpec) (*Topic, error) {
	// A reply brings the metadata up to date, so the loop repeats only if the topic is deleted
	// meanwhile.
	for {
		if t, ok := n.Metadata().Topic(spec.Name); ok {
			return t, nil
		}
		results, err := n.CreateTopics(ctx, []TopicSpec{spec}, AdminOptions{})
		if err == nil {
			err = results[0].Err
		}
		if err != nil && !errors.Is(err, ErrTopicExists) {
			return nil, err
		}
	}
}
