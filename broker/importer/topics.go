package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// A topic is one that a run imports.
type topic struct {
	name               string
	sourceID, targetID brokerkit.TopicID
	// origin is the topic's [brokerkit.ImportState.Source].
	origin     string
	partitions []*partition
	// replicas is the source's replication factor, and settings its settings.
	replicas int
	settings topicSettings

	// claimed is set once state is this run's in the target.
	claimed bool
	state   brokerkit.ImportState
	// unconfirmed is set from a topic's first claim until its partitions are known to be empty.
	unconfirmed bool
	// missingSince is zero while both clusters list it.
	missingSince time.Time
	// caughtUp is when the last pass began that verified all of it.
	caughtUp time.Time
}

// A partition belongs to one lane at a time.
type partition struct {
	topic          *topic
	number         int32
	source, target replicaState
	// known is set while target has the offsets of the target's log.
	known bool
	// goal is where this pass stops copying.
	goal int64
	// lastEpoch is that of the target's last batch. fetchedEpoch is that of the source's batch which
	// ends at the same offset, or -1 if that is not known.
	lastEpoch, fetchedEpoch int32
	// maxEpoch and maxProducerID are the highest in any batch that this run has seen.
	maxEpoch      int32
	maxProducerID int64

	comparison
	// comparedEpoch is the source's leader epoch when the comparison last stepped back.
	comparedEpoch int32
}

// replicaState is what is known of a partition in one cluster.
type replicaState struct {
	leader, leaderEpoch    int32
	start, lastStable, end int64
}

func (p *partition) name() brokerkit.TopicPartition {
	return brokerkit.TopicPartition{Topic: p.topic.name, Partition: p.number}
}

func (p *partition) String() string { return p.name().String() }

// discover adds the source's new topics and partitions to the run. It changes nothing in the target,
// and refuses a topic that has other data there.
func (r *run) discover(ctx context.Context) error {
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	names, err := r.selectTopics(v.source)
	if err != nil {
		return err
	}
	if len(r.opts.Topics) == 0 {
		r.noteOrphans(v)
	}
	var refusals []error
	for _, name := range names {
		if _, left := r.left[name]; left {
			continue
		}
		if refusal := r.addTopic(v, name); isTransient(refusal) {
			err = refusal
		} else {
			refusals = append(refusals, refusal)
		}
	}
	if err := worse(errors.Join(refusals...), err); err != nil {
		return err
	}
	existing := r.partitions(func(p *partition) bool {
		there := v.target.topics[p.topic.name]
		return v.imports[p.topic.name] == nil && !p.topic.claimed && there != nil && int(p.number) < len(there.Partitions)
	})
	r.noteLeaders(v)
	return r.target.listOffsets(ctx, existing, targetSide, listEnd, func(p *partition, end int64) error {
		if end > 0 {
			return errHasRecords(p)
		}
		return nil
	})
}

func errHasRecords(p *partition) error {
	return fmt.Errorf("%w: %s has had records of its own: delete the topic there, or import the others by name", ErrOtherData, p)
}

func (r *run) selectTopics(source metadata) (names []string, err error) {
	isCoordinators := func(name string) bool {
		return source.topics[name].IsInternal || topicname.IsInternal(name) || name == "__remote_log_metadata"
	}
	if len(r.opts.Topics) == 0 {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(source.topics)), isCoordinators), nil
	}
	for _, name := range r.opts.Topics {
		if source.topics[name] == nil {
			return nil, fmt.Errorf("%w: topic %q: %w", ErrSource, name, &refusedError{kerr.UnknownTopicOrPartition, "it does not exist, or this user may not describe it"})
		}
		if isCoordinators(name) {
			return nil, fmt.Errorf("topic %q belongs to a coordinator, and cannot be imported", name)
		}
	}
	return r.opts.Topics, nil
}

// addTopic adds a topic to the run, or its new partitions if the run has it.
func (r *run) addTopic(v survey, name string) error {
	here, there, state := v.source.topics[name], v.target.topics[name], v.imports[name]
	if err := r.source.refusal("topic "+name, here.ErrorCode, nil); err != nil {
		return err
	}
	origin := v.source.clusterID + "/" + brokerkit.TopicID(here.TopicID).String()
	switch {
	case state != nil && state.Source != origin:
		return fmt.Errorf("%w: topic %q is a copy from another cluster, or of an earlier topic of that name: delete it there", ErrOtherData, name)
	case state != nil && state.Done:
		r.leave(name, true)
		return nil
	case there != nil && len(there.Partitions) > len(here.Partitions):
		return fmt.Errorf("%w: topic %q has %d partitions there, and %d in the source", ErrOtherData, name, len(there.Partitions), len(here.Partitions))
	}
	t := r.topics[name]
	if t == nil {
		t = &topic{name: name, sourceID: here.TopicID, origin: origin}
		r.topics[name] = t
	}
	for _, p := range here.Partitions[min(len(t.partitions), len(here.Partitions)):] {
		t.replicas = len(p.Replicas)
		t.partitions = append(t.partitions, &partition{topic: t, number: int32(len(t.partitions)), fetchedEpoch: -1})
	}
	return nil
}

// leave takes a topic out of the run for good.
func (r *run) leave(name string, cutOver bool) {
	if t := r.topics[name]; t != nil && t.claimed {
		r.takenOver = append(r.takenOver, name)
	}
	delete(r.topics, name)
	r.left[name] = cutOver
}

// maxCreatedPartitions keeps a request within the controller's limit.
const maxCreatedPartitions = 5000

// createTopics gives the target the topics and partitions that it lacks.
func (r *run) createTopics(ctx context.Context) error {
	target, err := r.target.metadata(ctx)
	if err != nil {
		return err
	}
	var missing []*topic
	var partitions int
	for _, t := range r.sortedTopics() {
		there := target.topics[t.name]
		switch {
		case there == nil && !t.claimed && partitions < maxCreatedPartitions:
			missing = append(missing, t)
			partitions += min(len(t.partitions), maxCreatedPartitions)
		case there != nil && len(there.Partitions) < len(t.partitions):
			if err := r.grow(ctx, t, len(there.Partitions)); err != nil {
				return err
			}
		}
	}
	if len(missing) == 0 {
		return nil
	}
	if err := r.create(ctx, missing); err != nil {
		return err
	}
	return r.createTopics(ctx)
}

func (r *run) create(ctx context.Context, topics []*topic) error {
	req := kmsg.NewPtrCreateTopicsRequest()
	req.TimeoutMillis = r.target.timeoutMillis()
	for _, t := range topics {
		spec := kmsg.CreateTopicsRequestTopic{
			Topic: t.name, NumPartitions: int32(min(len(t.partitions), maxCreatedPartitions)), ReplicationFactor: int16(cmp.Or(r.opts.ReplicationFactor, -1)),
		}
		for name, value := range t.settings.overrides {
			spec.Configs = append(spec.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
		}
		req.Topics = append(req.Topics, spec)
	}
	resp, err := ask[*kmsg.CreateTopicsResponse](ctx, r.target, req)
	if err != nil {
		return err
	}
	for _, created := range resp.Topics {
		refusal := r.target.refusal("creating topic "+created.Topic, created.ErrorCode, created.ErrorMessage)
		if errors.Is(refusal, kerr.TopicAlreadyExists) { // the broker that gave the metadata had yet to hear
			refusal = transientError{refusal}
		}
		err = worse(err, refusal)
		if t := r.topics[created.Topic]; refusal == nil && t != nil && 0 < created.ReplicationFactor && int(created.ReplicationFactor) < t.replicas {
			r.note("topic %s has a replication factor of %d, where the source has %d", t.name, created.ReplicationFactor, t.replicas)
		}
	}
	return err
}

func (r *run) grow(ctx context.Context, t *topic, count int) error {
	for count < len(t.partitions) {
		count = min(count+maxCreatedPartitions, len(t.partitions))
		req := kmsg.NewPtrCreatePartitionsRequest()
		req.TimeoutMillis = r.target.timeoutMillis()
		req.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: t.name, Count: int32(count)}}
		resp, err := ask[*kmsg.CreatePartitionsResponse](ctx, r.target, req)
		if err != nil {
			return err
		}
		for _, grown := range resp.Topics {
			err := r.target.refusal("adding partitions to topic "+t.name, grown.ErrorCode, grown.ErrorMessage)
			if errors.Is(err, kerr.InvalidPartitions) { // it has grown already
				return transientError{err}
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
