package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// adminCall sends a request to the controller, and then waits until this node's metadata shows the
// result, and for the other brokers, so that the caller reads its own writes from any of them.
func (n *Node) adminCall(ctx context.Context, req request) (reply, error) {
	r, err := n.callController(ctx, req)
	if err != nil {
		return r, err
	}
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	err = n.updated.waitUntil(ctx, func() bool { return n.Metadata().image.Offset.Compare(r.Offset) >= 0 })
	if err == nil && req.awaitsBrokers() && len(n.Metadata().Brokers) > 1 {
		n.awaitBrokers(ctx, r.Offset)
	}
	return r, err
}

// awaitBrokers gives the other brokers a bounded time to apply the stream up to at. The change has
// been made whatever comes of that, so it has no error to report.
func (n *Node) awaitBrokers(ctx context.Context, at controllercore.StreamOffset) {
	wait := 2 * applyWait // the controller answers after applyWait, unless it has failed
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2) // the caller needs time to use the result
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	_, _ = n.callController(ctx, request{Op: opAwaitBrokers, After: at})
}

// CreateTopics creates each topic that it can, and returns one result for each.
func (n *Node) CreateTopics(ctx context.Context, specs []TopicSpec, opts AdminOptions) ([]TopicResult, error) {
	results, err := n.topicCall(ctx, request{
		Op: opCreateTopics, Token: rand.Text(), ValidateOnly: opts.ValidateOnly,
		Topics: slicex.Map(specs, func(s TopicSpec) controllercore.TopicSpec { return controllercore.TopicSpec(s) }),
	})
	for i := range results {
		results[i].Name = specs[i].Name // JSON alters a name that is not UTF-8
	}
	return results, err
}

// CreatePartitions grows each topic that it can, and returns one result for each.
// The new partitions are empty: no record moves.
func (n *Node) CreatePartitions(ctx context.Context, specs []PartitionsSpec, opts AdminOptions) ([]TopicResult, error) {
	results, err := n.topicCall(ctx, request{
		Op: opCreatePartitions, Token: rand.Text(), ValidateOnly: opts.ValidateOnly,
		NewPartitions: slicex.Map(specs, func(s PartitionsSpec) controllercore.PartitionsSpec { return controllercore.PartitionsSpec(s) }),
	})
	for i := range results {
		results[i].Name = specs[i].Topic
	}
	return results, err
}

// topicCall is adminCall for the requests that have one [TopicResult] for each item.
func (n *Node) topicCall(ctx context.Context, req request) ([]TopicResult, error) {
	if len(req.Topics)+len(req.NewPartitions)+len(req.Deletions)+len(req.Adoptions) == 0 {
		return nil, nil
	}
	r, err := n.adminCall(ctx, req)
	if err != nil {
		return nil, err
	}
	return slicex.Map(r.Outcomes, func(o outcome) TopicResult {
		return TopicResult{Name: o.Topic, ID: o.ID, Partitions: o.Partitions, ReplicationFactor: o.ReplicationFactor, Err: o.Refusal.Err()}
	}), nil
}

// DeleteTopics deletes each topic that it can, and returns one result for each.
// The name is free at once. A broker that is down deletes its replicas when it returns.
func (n *Node) DeleteTopics(ctx context.Context, refs []TopicRef) ([]TopicResult, error) {
	// Names are first turned into ids, so that a second try cannot delete a
	// topic that has been created since the first.
	results, err := n.topicCall(ctx, request{
		Op: opDeleteTopics, ValidateOnly: true,
		Deletions: slicex.Map(refs, func(r TopicRef) controllercore.TopicRef { return controllercore.TopicRef(r) }),
	})
	req := request{Op: opDeleteTopics}
	var indexes []int // for each deletion, its index in refs
	for i, found := range results {
		if found.Err != nil {
			results[i].Name = refs[i].Name
			continue
		}
		req.Deletions = append(req.Deletions, controllercore.TopicRef{ID: found.ID})
		indexes = append(indexes, i)
	}
	if len(indexes) == 0 {
		return results, err
	}
	r, err := n.adminCall(ctx, req)
	if err != nil {
		return nil, err
	}
	for i, index := range indexes {
		err := r.errUnlessRetried(i, ErrUnknownTopicID)
		if errors.Is(err, ErrUnknownTopicID) && refs[index].ID == (brokerkit.TopicID{}) {
			err = fmt.Errorf("%w: another call has just deleted %q", ErrUnknownTopic, refs[index].Name)
		}
		results[index].Err = err
	}
	return results, nil
}

// errUnlessRetried returns the error for one item of a request. If the request was retried,
// alreadyDone counts as success: it is the error that a retry gets when an earlier try took effect
// and its reply was lost.
func (r reply) errUnlessRetried(item int, alreadyDone error) error {
	if err := r.Outcomes[item].Refusal.Err(); !r.retried || !errors.Is(err, alreadyDone) {
		return err
	}
	return nil
}

// AlterSettings makes each change that it can, and returns an error or nil for each.
func (n *Node) AlterSettings(ctx context.Context, changes []SettingsChange, opts AdminOptions) ([]error, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	r, err := n.adminCall(ctx, request{Op: opAlterSettings, ValidateOnly: opts.ValidateOnly, Changes: slicex.Map(changes, SettingsChange.forCore)})
	if err != nil {
		return nil, err
	}
	errs := slicex.Map(r.Outcomes, func(o outcome) error { return o.Refusal.Err() })
	for i, change := range changes {
		if errs[i] != nil && change.Group != "" { // a controller of format 1 may take it for a topic with no name
			errs[i] = cmp.Or(controllercore.RefuseGroupSettings(n.Metadata().Format), errs[i])
		}
	}
	return errs, nil
}

func (c SettingsChange) forCore() controllercore.SettingsChange {
	if c.Group != "" {
		c.Topic = "" // or a controller that knows no groups would change the topic
	}
	return controllercore.SettingsChange{
		Topic: c.Topic, Group: []byte(c.Group), ForBroker: c.ForBroker, Broker: c.Broker, Replace: c.Replace, KeepOverrides: c.KeepOverrides,
		Edits: slicex.Map(c.Edits, func(e Edit) controllercore.Edit {
			return controllercore.Edit{Op: controllercore.EditOp(e.Op), Name: e.Name, Value: e.Value}
		}),
	}
}

// Reassign starts, redirects or cancels moves, and returns an error or nil for
// each. It does not wait for them: a partition is moving for as long as its state
// lists Adding or Removing replicas.
func (n *Node) Reassign(ctx context.Context, moves []Reassignment) ([]error, error) {
	if len(moves) == 0 {
		return nil, nil
	}
	r, err := n.adminCall(ctx, request{
		Op:            opReassign,
		Reassignments: slicex.Map(moves, func(m Reassignment) controllercore.Reassignment { return controllercore.Reassignment(m) }),
	})
	if err != nil {
		return nil, err
	}
	errs := make([]error, len(moves))
	for i := range errs {
		errs[i] = r.errUnlessRetried(i, ErrNoReassignment)
	}
	return errs, nil
}

// ElectLeaders holds an election for each partition, and returns one result for
// each. Nil stands for all the partitions that need one.
func (n *Node) ElectLeaders(ctx context.Context, kind Election, partitions []brokerkit.TopicPartition) ([]ElectionResult, error) {
	if kind != PreferredElection && kind != UncleanElection {
		return nil, fmt.Errorf("%w: %d is not a kind of election", ErrInvalidRequest, kind)
	}
	r, err := n.adminCall(ctx, request{Op: opElectLeaders, Unclean: kind == UncleanElection, Partitions: partitions})
	if err != nil {
		return nil, err
	}
	results := make([]ElectionResult, len(r.Outcomes))
	for i, o := range r.Outcomes {
		results[i] = ElectionResult{brokerkit.TopicPartition{Topic: o.Topic, Partition: o.Partition}, r.errUnlessRetried(i, ErrElectionNotNeeded)}
		if partitions != nil {
			results[i].TopicPartition = partitions[i]
		}
	}
	return results, nil
}
