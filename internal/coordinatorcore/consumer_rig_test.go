package coordinatorcore

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// A consumerRig is a rig whose shard has consumer groups. At first there are topics t and u, with
// four partitions and two.
type consumerRig struct {
	*rig
	t             testing.TB
	topicsByName  map[string]consumercore.Topic
	topics        *consumercore.Topics
	topicsCreated uint16

	// While holdJobs is set, jobs wait in heldJobs.
	holdJobs  bool
	heldJobs  []*Job
	jobErrors []error
}

func newConsumerRig(t testing.TB, opts Options, assignors ...assignor.Assignor) *consumerRig {
	r := &consumerRig{t: t, topicsByName: map[string]consumercore.Topic{}}
	r.setTopic("t", 4)
	r.setTopic("u", 2)
	strategies := consumercore.DefaultStrategies()
	for _, a := range assignors {
		strategy, err := consumercore.NewStrategy(a, nil)
		require.NoError(t, err)
		strategies = append(strategies, strategy)
	}
	opts.Consumer = &ConsumerOptions{Topics: func() *consumercore.Topics { return r.topics }, Strategies: strategies}
	r.rig = newRig(opts)
	return r
}

// setTopic creates or grows a topic, or for no partitions deletes it.
func (r *consumerRig) setTopic(name string, partitions int32) {
	topic, exists := r.topicsByName[name]
	if !exists {
		r.topicsCreated++
		topic.ID = brokerkit.TopicID{byte(r.topicsCreated >> 8), byte(r.topicsCreated)}
	}
	topic.Name, topic.Partitions = name, partitions
	r.topicsByName[name] = topic
	if partitions == 0 {
		delete(r.topicsByName, name)
	}
	r.topics = consumercore.NewTopics(slices.Collect(maps.Values(r.topicsByName)))
}

func (r *consumerRig) finish(j *Job) {
	j.Run(r.t.Context())
	r.step(func(s *Shard) {
		if err := s.FinishJob(j); err != nil {
			r.jobErrors = append(r.jobErrors, err)
		}
	})
}

// flush commits every append and finishes the jobs, until neither is left.
func (r *consumerRig) flush() {
	for {
		require.NoError(r.t, r.shard.Check())
		r.heldJobs = append(r.heldJobs, r.shard.TakeJobs()...)
		switch {
		case r.commitOne():
		case len(r.heldJobs) > 0 && !r.holdJobs:
			j := r.heldJobs[0]
			r.heldJobs = r.heldJobs[1:]
			r.finish(j)
		default:
			return
		}
	}
}

func (r *consumerRig) wait(d time.Duration) {
	r.flush()
	r.advance(d, r.flush)
}

// call runs a request, and returns its one reply.
func call[T any](r *consumerRig, request func(*Shard, func(T, error))) (result T, err error) {
	r.t.Helper()
	replies := 0
	r.step(func(s *Shard) {
		request(s, func(v T, e error) {
			replies++
			result, err = v, e
		})
	})
	r.wait(0)
	require.Equal(r.t, 1, replies)
	return result, err
}

func (r *consumerRig) send(req ConsumerHeartbeatRequest) (ConsumerHeartbeatResult, error) {
	return call(r, func(s *Shard, reply func(ConsumerHeartbeatResult, error)) { s.ConsumerHeartbeat(req, reply) })
}

func (r *consumerRig) describe(group string) ConsumerDescription {
	d, err := call(r, func(s *Shard, reply func(ConsumerDescription, error)) { s.DescribeConsumerGroup(group, reply) })
	require.NoError(r.t, err)
	return d
}

// A client is a member of group g, and consumes what its last reply said.
type client struct{ ConsumerHeartbeatRequest }

func newClient(id string, topics ...string) *client {
	return &client{ConsumerHeartbeatRequest{Group: "g", Heartbeat: consumercore.Heartbeat{
		MemberID: id, RebalanceTimeout: 20 * time.Second, Topics: append([]string{}, topics...), Owned: []consumercore.Partition{},
	}}}
}

func newStaticClient(id, instance string, topics ...string) *client {
	c := newClient(id, topics...)
	c.InstanceID = instance
	return c
}

// try sends the client's heartbeat and drops the reply.
func (r *consumerRig) try(c *client) error {
	_, err := r.send(c.ConsumerHeartbeatRequest)
	return err
}

func (r *consumerRig) beat(clients ...*client) {
	r.t.Helper()
	for _, c := range clients {
		result, err := r.send(c.ConsumerHeartbeatRequest)
		require.NoError(r.t, err)
		c.Epoch, c.Owned = result.Epoch, result.Assigned
	}
}

// converge lets the clients send heartbeats until their group is stable.
func (r *consumerRig) converge(clients ...*client) {
	r.t.Helper()
	for range 6 {
		r.beat(clients...)
		r.wait(time.Second)
	}
	require.Equal(r.t, consumercore.Stable, r.describe(clients[0].Group).State)
	require.NoError(r.t, r.checkReplay())
}

func (r *consumerRig) leave(c *client, epoch int32) {
	r.t.Helper()
	c.Epoch = epoch
	r.beat(c)
	require.Equal(r.t, epoch, c.Epoch)
}

func (r *consumerRig) owned(c *client) map[string][]int32 { return r.topics.ByName(c.Owned) }

func (r *consumerRig) offsetsOf(partitions []consumercore.Partition) []Offset {
	var offsets []Offset
	for _, p := range partitions {
		offsets = append(offsets, Offset{TopicPartition: brokerkit.TopicPartition{Topic: r.topics.Name(p.Topic), Partition: p.Number}, Offset: 7})
	}
	return offsets
}

func (r *consumerRig) commit(member string, epoch int32, partitions ...consumercore.Partition) error {
	who := Membership{Group: "g", MemberID: member, Generation: epoch}
	_, err := call(r, func(s *Shard, reply func([]error, error)) { s.Commit(who, r.offsetsOf(partitions), reply) })
	return err
}

func (r *consumerRig) committedOffsets() []Offset {
	offsets, err := call(r, func(s *Shard, reply func([]Offset, error)) { s.FetchOffsets("g", nil, reply) })
	require.NoError(r.t, err)
	return offsets
}
