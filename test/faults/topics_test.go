package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/test/internal/history"
)

const (
	replicas  = 3
	retention = 10 * time.Second
)

type topic struct {
	name       string
	partitions int32
	settings   map[string]string
	policy     history.Policy
	// readers are the consumers, besides the policy's groups, whose positions are in [load.committed].
	readers []string
}

// The groups of franz-go's consumers. The last uses KIP-848.
const eager, cooperative, serverSide = "eager", "cooperative", "server-side"

var (
	groups = []string{eager, cooperative, serverSide}

	kept = topic{
		name: "kept", partitions: 3, settings: map[string]string{"segment.ms": "10000"},
		policy:  history.Policy{Groups: groups, Owned: true, Share: sharePolicy},
		readers: []string{classic.group(), kip890.group(), shareGroup},
	}
	aged = topic{
		name: "aged", partitions: 2, settings: map[string]string{"retention.ms": fmt.Sprint(retention.Milliseconds())},
		policy: history.Policy{Groups: groups, Owned: true, Share: sharePolicy, Retention: retention}, readers: []string{shareGroup},
	}
	keyed = topic{
		name: "keyed", partitions: 2, settings: map[string]string{"cleanup.policy": "compact"},
		policy: history.Policy{Groups: groups, Owned: true, Share: sharePolicy, Compacted: true}, readers: []string{shareGroup},
	}
	// doomed is deleted, and created again under its name.
	doomed = topic{name: "doomed", partitions: 2, policy: history.Policy{Owned: true}}

	lasting = []topic{kept, aged, keyed}
	offsets = topic{name: "__consumer_offsets", partitions: offsetsPartitions, policy: history.Policy{Internal: true}}

	transactionState = topic{name: "__transaction_state", partitions: transactionPartitions, policy: history.Policy{Internal: true}}

	// shareState is pruned of records of any age.
	shareState = topic{name: "__share_group_state", partitions: shareStatePartitions, policy: history.Policy{Internal: true, Retention: time.Nanosecond}}

	deadLetters = topic{
		name: "dlq.workers", partitions: 1, settings: map[string]string{"errors.deadletterqueue.group.enable": "true"},
		policy: history.Policy{Internal: true},
	}
)

// stream is one partition of one topic id, which the history calls a log.
type stream struct {
	topic
	id        brokerkit.TopicID
	partition int32
	// tip is a recently acknowledged offset.
	tip atomic.Int64
	// floor is the lowest offset that a witness may ask for.
	floor atomic.Int64
	// Once retiring is set, the writer ends its last batch and closes written.
	retiring, deleted atomic.Bool
	written           chan struct{}
}

// lasts reports whether the stream is never deleted.
func (s *stream) lasts() bool { return !s.policy.Plain() || s.policy.Groups != nil }

// dirName is the stream's name in a data directory, and in the history if it lasts.
func dirName(topic string, partition int32) string { return fmt.Sprintf("%s-%d", topic, partition) }

func (s *stream) String() string {
	if s.name == doomed.name {
		return dirName(s.name, s.partition) + "." + s.id.String()
	}
	return dirName(s.name, s.partition)
}

// live returns the streams that have not been deleted.
func (l *load) live() []*stream {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.streams), func(s *stream) bool { return s.deleted.Load() })
}

// create makes a topic, and starts a writer on each of its partitions.
func (l *load) create(t topic) error {
	return l.await("the creation of "+t.name, func(ctx context.Context) error {
		if err := l.requestTopic(ctx, t); err != nil {
			return err
		}
		return l.register(ctx, t)
	})
}

// createUnused makes a topic that has no writer until it is altered.
func (l *load) createUnused(t topic) error {
	return l.await("the creation of "+t.name, func(ctx context.Context) error { return l.requestTopic(ctx, t) })
}

func (l *load) requestTopic(ctx context.Context, t topic) error {
	settings := map[string]*string{}
	for name, value := range t.settings {
		settings[name] = &value
	}
	_, err := l.admin.CreateTopic(ctx, t.partitions, replicas, settings, t.name)
	if errors.Is(err, kerr.TopicAlreadyExists) {
		return nil
	}
	return err
}

// alter gives an unused topic more partitions and other settings, and starts its writers.
func (l *load) alter(t topic) error {
	if err := l.applySettings(t); err != nil {
		return err
	}
	return l.await("more partitions of "+t.name, func(ctx context.Context) error {
		resp, err := l.admin.UpdatePartitions(ctx, int(t.partitions), t.name)
		err = errors.Join(err, resp.Error())
		if err != nil && !errors.Is(err, kerr.InvalidPartitions) { // which an earlier try causes
			return err
		}
		return l.register(ctx, t)
	})
}

// applySettings returns once every broker has a topic's settings.
func (l *load) applySettings(t topic) error {
	var changes []kadm.AlterConfig
	for name, value := range t.settings {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: &value})
	}
	return l.await("the settings of "+t.name, func(ctx context.Context) error {
		if _, err := l.admin.AlterTopicConfigs(ctx, changes, t.name); err != nil {
			return err
		}
		return each(l.nodes, func(n *node) error { return n.checkSettings(kmsg.ConfigResourceTypeTopic, t.name, t.settings) })
	})
}

func (n *node) checkSettings(resource kmsg.ConfigResourceType, name string, want map[string]string) error {
	conn := line{node: n}
	defer conn.close()
	resp, err := ask[*kmsg.DescribeConfigsResponse](&conn, &kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: resource, ResourceName: name, ConfigNames: slices.Collect(maps.Keys(want))},
	}})
	if err != nil {
		return err
	}
	found := map[string]string{}
	for _, setting := range resp.Resources[0].Configs {
		if setting.Value != nil {
			found[setting.Name] = *setting.Value
		}
	}
	if !maps.Equal(found, want) {
		return fmt.Errorf("broker %d has %v", n.id, found)
	}
	return nil
}

func (l *load) topicID(ctx context.Context, name string) (brokerkit.TopicID, error) {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).RequestWith(ctx, l.adminClient)
	if err != nil {
		return brokerkit.TopicID{}, err
	}
	return resp.Topics[0].TopicID, kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// register enters a topic in the history, once the metadata shows it under a new id.
func (l *load) register(ctx context.Context, t topic) error {
	id, err := l.topicID(ctx, t.name)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if id == (brokerkit.TopicID{}) || slices.ContainsFunc(l.streams, func(s *stream) bool { return s.id == id }) {
		return fmt.Errorf("%s has the id %v", t.name, id)
	}
	for p := range t.partitions {
		s := &stream{topic: t, id: id, partition: p, written: make(chan struct{})}
		l.record(history.Event{Kind: history.Created, Log: s.String(), Policy: t.policy})
		l.streams = append(l.streams, s)
		if t.policy.Plain() {
			l.writing.Go(func() { l.writeDirectly(s) })
		}
	}
	return nil
}

func (l *load) streamsOf(t topic) []*stream {
	return slices.DeleteFunc(l.live(), func(s *stream) bool { return s.name != t.name })
}

// recreate deletes the doomed topic and makes another of its name.
func (l *load) recreate() error {
	if err := l.remove(doomed); err != nil {
		return err
	}
	return l.create(doomed)
}

// retire stops the writing to some topics, records all that they hold, and deletes them.
func (l *load) retire(topics ...topic) error {
	var streams []*stream
	for _, t := range topics {
		streams = append(streams, l.streamsOf(t)...)
	}
	for _, s := range streams {
		s.retiring.Store(true)
	}
	for _, s := range streams {
		if err := l.awaitClosed(fmt.Sprint("the last write to ", s), s.written); err != nil {
			return err
		}
		if err := l.finishStream(s); err != nil {
			return err
		}
	}
	for _, t := range topics {
		if err := l.remove(t); err != nil {
			return err
		}
	}
	return nil
}

func (l *load) remove(t topic) error {
	streams := l.streamsOf(t)
	for _, s := range streams {
		s.deleted.Store(true)
		l.record(history.Event{Kind: history.Deleted, Log: s.String()})
	}
	return l.await("the deletion of "+t.name, func(ctx context.Context) error { return l.deleteTopic(ctx, streams[0].id) })
}

// deleteTopic names a topic by its id, so that a late request harms no successor.
func (l *load) deleteTopic(ctx context.Context, id [16]byte) error {
	req := kmsg.DeleteTopicsRequest{TimeoutMillis: 1000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: id}}}
	resp, err := req.RequestWith(ctx, l.adminClient)
	if err != nil || resp.Topics[0].ErrorCode == kerr.UnknownTopicID.Code {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

// reassign gives a few partitions new replicas. With three brokers only their order can change.
func (a *attempt) reassign() error {
	var req kadm.AlterPartitionAssignmentsReq
	var moves []string
	movable := slices.DeleteFunc(a.live(), func(s *stream) bool { return !s.lasts() })
	for _, s := range shuffled(a.rng, movable)[:3] {
		var target []int32
		for _, n := range shuffled(a.rng, a.nodes)[:replicas] {
			target = append(target, n.id)
		}
		req.Assign(s.name, s.partition, target)
		moves = append(moves, fmt.Sprintf("%v to %v", s, target))
	}
	a.note("moving %s", strings.Join(moves, ", "))
	return a.await("a reassignment", func(ctx context.Context) error {
		resp, err := a.admin.AlterPartitionAssignments(ctx, req)
		return errors.Join(err, resp.Error())
	})
}
