package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/server"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// An offsetRouter makes Commit and Offsets of [Broker.Groups] work on any broker.
type offsetRouter struct{ broker *Broker }

func (r offsetRouter) Commit(ctx context.Context, who coordinator.Membership, offsets ...coordinator.Offset) (errs []error, err error) {
	// A caller who leaves the epoch unset must not send the group's consumers back to the end of epoch 0.
	offsets = slices.Clone(offsets)
	for i := range offsets {
		offsets[i].LeaderEpoch = cmp.Or(offsets[i].LeaderEpoch, coordinator.NoLeaderEpoch)
	}
	err = r.atCoordinator(ctx, who.Group, func(ctx context.Context, at controller.Broker) (err error) {
		if at.ID == r.broker.cfg.ID {
			errs, err = r.broker.groups.Commit(ctx, who, offsets...)
		} else {
			errs, err = r.commitAt(ctx, at, who, offsets)
		}
		return err
	})
	return errs, err
}

func (r offsetRouter) Offsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) (offsets []coordinator.Offset, err error) {
	err = r.atCoordinator(ctx, group, func(ctx context.Context, at controller.Broker) (err error) {
		if at.ID == r.broker.cfg.ID {
			offsets, err = r.broker.groups.Offsets(ctx, group, partitions)
		} else {
			offsets, err = r.offsetsAt(ctx, at, group, partitions)
		}
		return err
	})
	return offsets, err
}

// atCoordinator repeats call until it has reached the group's coordinator.
func (r offsetRouter) atCoordinator(ctx context.Context, group string, call func(context.Context, controller.Broker) error) error {
	if len(group) > math.MaxInt16 {
		return fmt.Errorf("%w: it has over %d bytes", coordinator.ErrInvalidGroupID, math.MaxInt16)
	}
	ctx, cancel := r.broker.whileOpen(ctx)
	defer cancel()
	return r.broker.producer.retry(ctx, func() (again bool, err error) {
		at, err := r.broker.groups.Find(ctx, group)
		if err != nil {
			return isTransient(err), err
		}
		err = call(ctx, at)
		return errors.Is(err, coordinator.ErrNotCoordinator) || errors.Is(err, coordinator.ErrLoading), err
	})
}

// request sends req to another broker. One that cannot be reached counts as no longer the coordinator.
func (r offsetRouter) request(ctx context.Context, at controller.Broker, req kmsg.Request) (kmsg.Response, error) {
	resp, _, err := r.broker.producer.requestBroker(ctx, at, req)
	if err != nil {
		return nil, fmt.Errorf("%w: broker %d does not answer: %w", coordinator.ErrNotCoordinator, at.ID, err)
	}
	return resp, nil
}

func (r offsetRouter) commitAt(ctx context.Context, at controller.Broker, who coordinator.Membership, offsets []coordinator.Offset) ([]error, error) {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.MemberID, req.Generation = who.Group, who.MemberID, who.Generation
	if who.InstanceID != "" {
		req.InstanceID = &who.InstanceID
	}
	errs := make([]error, len(offsets))
	var sent []int // the index of each offset in the request
	for i, o := range offsets {
		var id brokerkit.TopicID
		if id, errs[i] = r.checkOffset(ctx, o); errs[i] != nil {
			continue
		}
		p := kmsg.OffsetCommitRequestTopicPartition{Partition: o.Partition, Offset: o.Offset, LeaderEpoch: o.LeaderEpoch, Metadata: &o.Metadata}
		req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: o.Topic, TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{p}})
		sent = append(sent, i)
	}
	resp, err := r.request(ctx, at, req)
	if err != nil {
		return nil, err
	}
	answers := resp.(*kmsg.OffsetCommitResponse).Topics
	if len(answers) != len(sent) {
		return nil, fmt.Errorf("broker %d answered for %d of %d offsets", at.ID, len(answers), len(sent))
	}
	for j, answer := range answers {
		code := answer.Partitions[0].ErrorCode
		switch err := server.GroupError(code); kerr.TypedErrorForCode(code) {
		case nil, kerr.OffsetMetadataTooLarge, kerr.InvalidCommitOffsetSize, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID:
			errs[sent[j]] = err
		default: // Kafka's protocol repeats the failure of the whole for each offset
			return nil, err
		}
	}
	return errs, nil
}

// checkOffset returns the id of an offset's topic, or why Kafka's protocol cannot carry the offset.
func (r offsetRouter) checkOffset(ctx context.Context, o coordinator.Offset) (brokerkit.TopicID, error) {
	switch {
	case !o.Expires.IsZero():
		return o.TopicID, fmt.Errorf("%w: an offset with Expires can be committed only on the broker that Find returns", coordinator.ErrInvalidRequest)
	case len(o.Metadata) > math.MaxInt16:
		return o.TopicID, coordinator.ErrMetadataTooLarge
	}
	in, err := r.broker.findPartition(ctx, o.TopicPartition)
	if errors.Is(err, controller.ErrUnknownTopic) {
		err = fmt.Errorf("%w: %w", coordinator.ErrUnknownPartition, err)
	}
	return cmp.Or(o.TopicID, in.id), err
}

func (r offsetRouter) offsetsAt(ctx context.Context, at controller.Broker, group string, partitions []brokerkit.TopicPartition) ([]coordinator.Offset, error) {
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	if partitions != nil {
		asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, tp := range partitions {
		in, err := r.broker.findPartition(ctx, tp)
		if errors.Is(err, controller.ErrUnknownTopic) {
			continue
		}
		if err != nil {
			return nil, err
		}
		asked.Topics = append(asked.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: tp.Topic, TopicID: in.id, Partitions: []int32{tp.Partition}})
	}
	resp, err := r.request(ctx, at, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{asked}})
	if err != nil {
		return nil, err
	}
	answer := resp.(*kmsg.OffsetFetchResponse).Groups[0]
	if err := server.GroupError(answer.ErrorCode); err != nil {
		return nil, err
	}
	return fetchedOffsets(r.broker.node.Metadata(), answer), nil
}

// fetchedOffsets leaves out the partitions that have no offset, and topics that have been deleted.
func fetchedOffsets(cluster *controller.Metadata, answer kmsg.OffsetFetchResponseGroup) (offsets []coordinator.Offset) {
	for _, t := range answer.Topics {
		topic, ok := cluster.TopicByID(t.TopicID)
		if !ok {
			topic, ok = cluster.Topic(t.Topic)
		}
		for _, p := range t.Partitions {
			if !ok || p.Offset < 0 {
				continue
			}
			o := coordinator.Offset{TopicID: topic.ID, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch}
			o.TopicPartition = brokerkit.TopicPartition{Topic: topic.Name, Partition: p.Partition}
			if p.Metadata != nil {
				o.Metadata = *p.Metadata
			}
			offsets = append(offsets, o)
		}
	}
	return offsets
}
