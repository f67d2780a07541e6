package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// A run claims a topic by storing a [brokerkit.ImportState] with the next run number. The target's
// leaders then refuse clients' writes, and those of earlier runs. A topic that was never claimed
// must be empty. A client may write just before the claim, so that is checked again after it.

// maxSavedPartitions is the most partitions whose verified offsets fit in a topic's state. Each run
// verifies a larger topic from its start.
const maxSavedPartitions = 4000

// metadataLag is how long a topic may be missing from a broker's metadata before it counts as deleted.
const metadataLag = 2 * time.Second

// A survey is the metadata of both clusters.
type survey struct {
	source, target metadata
	imports        map[string]*brokerkit.ImportState
}

// survey also drops the topics that are no longer this run's to import.
func (r *run) survey(ctx context.Context) (v survey, err error) {
	if v.source, err = r.source.metadata(ctx); err != nil {
		return v, err
	}
	if v.target, err = r.target.metadata(ctx); err != nil {
		return v, err
	}
	if v.source.clusterID == v.target.clusterID {
		return v, fmt.Errorf("the source and the target are the same cluster, %s", v.source.clusterID)
	}
	if v.imports, err = r.target.imports(ctx); err != nil {
		return v, err
	}
	for _, t := range r.sortedTopics() {
		err = worse(err, r.checkStillOurs(t, v))
	}
	return v, err
}

func (r *run) checkStillOurs(t *topic, v survey) error {
	here, there, state := v.source.topics[t.name], v.target.topics[t.name], v.imports[t.name]
	if here != nil && (there != nil || !t.claimed) {
		t.missingSince = time.Time{}
	} else if t.missingSince.IsZero() {
		t.missingSince = time.Now()
	}
	switch {
	case t.claimed && state != nil && state.Run > t.state.Run:
		r.leave(t.name, state.Done)
	case time.Since(t.missingSince) < metadataLag:
		return transientf("one of the clusters does not list topic %q", t.name)
	case here == nil:
		r.noteGone(t.name)
		delete(r.topics, t.name)
	case here.ErrorCode == 0 && here.TopicID != t.sourceID:
		return fmt.Errorf("%w: topic %q was deleted and created again in the source: delete its copy", ErrMismatch, t.name)
	case t.claimed && (there == nil || there.TopicID != t.targetID):
		return fmt.Errorf("topic %q was deleted in the target during its import", t.name)
	}
	return nil
}

func (r *run) noteGone(topic string) {
	r.note("topic %s is gone from the source: delete its copy, or release it", topic)
}

// noteOrphans names the copies that earlier runs have made of topics that the source no longer lists.
func (r *run) noteOrphans(v survey) {
	for _, name := range slices.Sorted(maps.Keys(v.imports)) {
		state := v.imports[name]
		if state.InProgress() && strings.HasPrefix(state.Source, v.source.clusterID+"/") && v.source.topics[name] == nil {
			r.noteGone(name)
		}
	}
}

func (r *run) findLeaders(ctx context.Context) error {
	v, err := r.survey(ctx)
	if err == nil {
		r.noteLeaders(v)
	}
	return err
}

func (r *run) noteLeaders(v survey) {
	for _, t := range r.topics {
		t.noteLeaders(v.source.topics[t.name], sourceSide)
		t.noteLeaders(v.target.topics[t.name], targetSide)
	}
}

func (t *topic) noteLeaders(listed *kmsg.MetadataResponseTopic, of side) {
	for _, p := range t.partitions {
		of(p).leader = -1
	}
	if listed == nil {
		return
	}
	for _, p := range listed.Partitions {
		if 0 <= p.Partition && int(p.Partition) < len(t.partitions) {
			state := of(t.partitions[p.Partition])
			state.leader, state.leaderEpoch = p.Leader, p.LeaderEpoch
		}
	}
}

// claimTopics claims those that are new to the run.
func (r *run) claimTopics(ctx context.Context) error {
	if !slices.ContainsFunc(r.sortedTopics(), func(t *topic) bool { return !t.claimed }) {
		return nil
	}
	v, err := r.survey(ctx)
	if err != nil {
		return err
	}
	r.noteLeaders(v)
	var topics []*topic
	var changes []brokerkit.ImportChange
	for _, t := range r.sortedTopics() {
		there, present := v.target.topics[t.name], v.imports[t.name]
		switch {
		case t.claimed:
		case there == nil:
			return transientf("%w does not list topic %q", errTarget, t.name)
		case present != nil && present.Done:
			r.leave(t.name, true)
		default:
			t.targetID = there.TopicID
			t.resume(present, r.owner)
			topics = append(topics, t)
			changes = append(changes, brokerkit.ImportChange{TopicID: t.targetID, State: t.state})
		}
	}
	return r.target.alterImports(ctx, changes, func(i int) { topics[i].claimed = true })
}

// resume prepares the state that follows the target's present one, which may be nil.
func (t *topic) resume(present *brokerkit.ImportState, owner string) {
	t.unconfirmed = present == nil || t.unconfirmed && present.Owner == owner
	t.state = brokerkit.ImportState{CaughtUp: time.Now().UnixMilli()}
	if present != nil {
		t.state = *present
	}
	t.state.Run++
	t.state.Source, t.state.Owner = t.origin, owner
	t.state.LeaderEpoch = t.neededEpoch()
	t.caughtUp = time.UnixMilli(t.state.CaughtUp)
	for i, verified := range t.state.Verified[:min(len(t.state.Verified), len(t.partitions))] {
		t.partitions[i].compared = verified
		t.partitions[i].stepBack()
	}
}

// neededEpoch returns a leader epoch above any that the source has used for the topic.
func (t *topic) neededEpoch() int32 {
	epoch := t.state.LeaderEpoch
	for _, p := range t.partitions {
		epoch = max(epoch, p.source.leaderEpoch+1, p.maxEpoch+1)
	}
	return epoch
}

// confirmEmpty gives back the topics in which a client wrote just before their first claim.
func (r *run) confirmEmpty(ctx context.Context) (failure error) {
	if !slices.ContainsFunc(r.sortedTopics(), func(t *topic) bool { return t.unconfirmed }) {
		return nil
	}
	if err := r.refreshTarget(ctx); err != nil {
		return err
	}
	var topics []*topic
	var changes []brokerkit.ImportChange
	for _, t := range r.sortedTopics() {
		written := slices.IndexFunc(t.partitions, func(p *partition) bool { return p.target.end > 0 })
		t.unconfirmed = t.unconfirmed && written >= 0
		if t.unconfirmed {
			topics = append(topics, t)
			changes = append(changes, brokerkit.ImportChange{TopicID: t.targetID, State: t.state, Remove: true})
			failure = errHasRecords(t.partitions[written])
		}
	}
	if err := r.target.alterImports(ctx, changes, func(i int) { delete(r.topics, topics[i].name) }); err != nil {
		return err
	}
	return failure
}

// latestState returns the topic's state with all that the run has learned.
func (t *topic) latestState() brokerkit.ImportState {
	state := t.state
	state.LeaderEpoch = t.neededEpoch()
	state.CaughtUp = t.caughtUp.UnixMilli()
	state.Verified = nil
	for _, p := range t.partitions {
		state.MaxProducerID = max(state.MaxProducerID, p.maxProducerID)
		if len(t.partitions) <= maxSavedPartitions {
			state.Verified = append(state.Verified, p.verifiedTo())
		}
	}
	return state
}

// store writes the state that next returns for each claimed topic, if it returns true.
func (r *run) store(ctx context.Context, next func(*topic) (brokerkit.ImportState, bool)) error {
	var topics []*topic
	var changes []brokerkit.ImportChange
	for _, t := range r.sortedTopics() {
		if state, wanted := next(t); wanted && t.claimed && !t.state.Done {
			topics = append(topics, t)
			changes = append(changes, brokerkit.ImportChange{TopicID: t.targetID, State: state})
		}
	}
	return r.target.alterImports(ctx, changes, func(i int) { topics[i].state = changes[i].State })
}

// save stores how far each topic is verified.
func (r *run) save(ctx context.Context) error {
	return r.store(ctx, func(t *topic) (brokerkit.ImportState, bool) {
		state := t.latestState()
		return state, !slices.Equal(state.Verified, t.state.Verified) || state.MaxProducerID > t.state.MaxProducerID
	})
}

// saveOrYield is save for the topics that no other run has taken over.
func (r *run) saveOrYield(ctx context.Context) error {
	if _, err := r.survey(ctx); err != nil {
		return err
	}
	return r.save(ctx)
}

// raiseEpochs keeps the target's leader epochs above the source's, and reports whether any rose.
func (r *run) raiseEpochs(ctx context.Context) (raised bool, err error) {
	err = r.store(ctx, func(t *topic) (brokerkit.ImportState, bool) {
		needed := t.neededEpoch() > t.state.LeaderEpoch
		raised = raised || needed
		return t.latestState(), needed
	})
	return raised, err
}
