package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
}

var (
	groups = []string{"eager", "cooperative"}

	kept   = topic{"kept", 3, map[string]string{"segment.ms": "10000"}, history.Policy{Groups: groups}}
	aged   = topic{"aged", 2, map[string]string{"retention.ms": fmt.Sprint(retention.Milliseconds())}, history.Policy{Groups: groups, Retention: retention}}
	keyed  = topic{"keyed", 2, map[string]string{"cleanup.policy": "compact"}, history.Policy{Groups: groups, Compacted: true}}
	doomed = topic{name: "doomed", partitions: 2} // deleted, and created again under its name

	lasting = []topic{kept, aged, keyed}
	offsets = topic{name: "__consumer_offsets", partitions: offsetsPartitions, policy: history.Policy{Internal: true}}
)

// stream is one partition of one topic id, which the history calls a log.
type stream struct {
	topic
	id        brokerkit.TopicID
	partition int32
	// tip is a recently acknowledged offset.
	tip     atomic.Int64
	deleted atomic.Bool
}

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
	settings := map[string]*string{}
	for name, value := range t.settings {
		settings[name] = &value
	}
	return l.await("the creation of "+t.name, func(ctx context.Context) error {
		_, err := l.admin.CreateTopic(ctx, t.partitions, replicas, settings, t.name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return l.adopt(ctx, t)
	})
}

// adopt enters a topic in the history, once the metadata shows it under a new id.
func (l *load) adopt(ctx context.Context, t topic) error {
	resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &t.name}}}).RequestWith(ctx, l.adminClient)
	if err != nil {
		return err
	}
	id := brokerkit.TopicID(resp.Topics[0].TopicID)
	l.mu.Lock()
	defer l.mu.Unlock()
	if id == (brokerkit.TopicID{}) || slices.ContainsFunc(l.streams, func(s *stream) bool { return s.id == id }) {
		return fmt.Errorf("%s has the id %v", t.name, id)
	}
	for p := range t.partitions {
		s := &stream{topic: t, id: id, partition: p}
		l.record(history.Event{Kind: history.Created, Log: s.String(), Policy: t.policy})
		if l.streams = append(l.streams, s); !t.policy.Internal {
			l.writing.Go(func() { l.writeDirectly(s) })
		}
	}
	return nil
}

// recreate deletes the doomed topic and makes another of its name.
func (l *load) recreate() error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TimeoutMillis = 1000
	for _, s := range l.live() {
		if s.name == doomed.name {
			s.deleted.Store(true)
			l.record(history.Event{Kind: history.Deleted, Log: s.String()})
			req.Topics = []kmsg.DeleteTopicsRequestTopic{{TopicID: s.id}} // a late request then harms no successor
		}
	}
	err := l.await("a deletion", func(ctx context.Context) error {
		resp, err := req.RequestWith(ctx, l.adminClient)
		if err != nil || resp.Topics[0].ErrorCode == kerr.UnknownTopicID.Code {
			return err
		}
		return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	})
	if err != nil {
		return err
	}
	return l.create(doomed)
}

// reassign gives a few partitions new replicas. With three brokers only their order can change.
func (l *load) reassign(rng *rand.Rand) error {
	var req kadm.AlterPartitionAssignmentsReq
	var moves []string
	movable := slices.DeleteFunc(l.live(), func(s *stream) bool { return s.name == doomed.name })
	for _, i := range rng.Perm(len(movable))[:3] {
		var target []int32
		for _, j := range rng.Perm(len(l.nodes))[:replicas] {
			target = append(target, l.nodes[j].id)
		}
		req.Assign(movable[i].name, movable[i].partition, target)
		moves = append(moves, fmt.Sprintf("%v to %v", movable[i], target))
	}
	l.note("moving %s", strings.Join(moves, ", "))
	return l.await("a reassignment", func(ctx context.Context) error {
		resp, err := l.admin.AlterPartitionAssignments(ctx, req)
		return errors.Join(err, resp.Error())
	})
}
