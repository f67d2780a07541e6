package sharegroupcore

import (
	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// ByPolicy is the start offset of a partition that starts where the group's reset policy says.
const ByPolicy = -1

// A Start is the offset from which a partition's records are to be delivered.
type Start struct {
	Partition
	Offset int64
}

// A StateJob is what a group asks of the share coordinators. It must not begin until the group's
// records are committed, nor while the group has another. Every part of it may be repeated.
type StateJob struct {
	// Epoch is the state epoch, which rises with the group epoch. It keeps a request that arrives late
	// from undoing what has been done since.
	Epoch int32
	// Initialize lists the partitions that are to get state, and Delete those that are to lose it.
	// Both are sorted.
	Initialize []Start
	Delete     []Partition
	// Replaces says that an administrator gave the offsets, which replace any state of any epoch.
	Replaces bool

	// deletesTopics lists those whose partitions are in Delete, and any that have none.
	deletesTopics []brokerkit.TopicID
}

// A StateResult has an error, or nil, for each partition in the lists of a [StateJob].
type StateResult struct{ Initialize, Delete []error }

// NewStateJob returns the job that settles all that is initializing or deleting, or nil.
func (g *Group) NewStateJob(env Env) *StateJob {
	job := &StateJob{Epoch: g.StateEpoch()}
	for _, t := range g.state {
		if t.deleting {
			job.addDeletion(env, t)
		}
		count := env.Topics.Partitions(t.id)
		for _, number := range t.initializing {
			start := Start{Partition: Partition{Topic: t.id, Number: number}}
			if number < t.original {
				start.Offset = ByPolicy
			}
			if number < count {
				job.Initialize = append(job.Initialize, start)
			}
		}
	}
	if len(job.Initialize) == 0 && len(job.deletesTopics) == 0 {
		return nil
	}
	return job
}

func (j *StateJob) addDeletion(env Env, t stateTopic) {
	j.deletesTopics = append(j.deletesTopics, t.id)
	count := t.deletingBelow
	if count == 0 {
		count = env.Topics.Partitions(t.id)
	}
	for number := range count {
		j.Delete = append(j.Delete, Partition{Topic: t.id, Number: number})
	}
}

// DeletionErrors returns the first error of each topic whose state a job has not wholly deleted.
func (j *StateJob) DeletionErrors(result StateResult) map[brokerkit.TopicID]error {
	errs := make(map[brokerkit.TopicID]error)
	for i, p := range j.Delete {
		if err := result.Delete[i]; err != nil && errs[p.Topic] == nil {
			errs[p.Topic] = err
		}
	}
	return errs
}

// FinishStateJob returns the changes that record what a job has done. What it has failed to do is
// part of the next.
func (g *Group) FinishStateJob(env Env, job *StateJob, result StateResult) []Change {
	e := g.editState()
	var done []Partition
	for i, start := range job.Initialize {
		if result.Initialize[i] == nil {
			done = append(done, start.Partition)
		}
	}
	for run := range consumercore.ByTopic(done) {
		e.markInitialized(run)
	}

	failed := job.DeletionErrors(result)
	for _, id := range job.deletesTopics {
		t := e.find(id)
		if failed[id] != nil || t == nil || !t.deleting {
			continue
		}
		e.edited[id] = nil
		if g.subscribed[t.name] > 0 && env.Topics.ID(t.name) == id {
			e.listAll(env.Topics, t.name, false) // a member has subscribed meanwhile
		}
	}
	return e.changes(g, env)
}

// markInitialized takes sorted partitions of one topic. It skips those that are not initializing.
func (e *stateEdit) markInitialized(partitions []Partition) {
	listed := e.find(partitions[0].Topic)
	if listed == nil {
		return
	}
	var moved []int32
	for _, p := range partitions {
		if contains(listed.initializing, p.Number) {
			moved = append(moved, p.Number)
		}
	}
	if len(moved) == 0 {
		return
	}
	t := *listed
	t.initialized = sortedUnion(t.initialized, moved)
	t.initializing = nil
	for _, number := range listed.initializing {
		if !contains(moved, number) {
			t.initializing = append(t.initializing, number)
		}
	}
	e.put(t)
}
