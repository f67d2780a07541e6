package broker_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

const (
	plain, compacted, retained, remade = "plain", "compacted", "retained", "remade"

	stormPartitions = 2
	valuePrefix     = "value-"
)

var stormTopics = []broker.Topic{
	{Name: plain, Partitions: stormPartitions},
	{Name: compacted, Partitions: stormPartitions, Settings: map[string]string{"cleanup.policy": "compact"}},
	{Name: retained, Partitions: stormPartitions, Settings: map[string]string{"retention.bytes": "2000"}},
	{Name: remade, Partitions: stormPartitions},
}

// A sighting is a record that a producer or a consumer was told is committed.
type sighting struct {
	brokerkit.TopicPartition
	offset     int64
	key, value string
}

// A load is the clients of a storm, and all that they were told.
type load struct {
	t       *testing.T
	cluster *brokertest.Cluster
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	plainID brokerkit.TopicID

	mu        sync.Mutex
	brokers   map[brokerkit.BrokerID]*broker.Broker
	sightings []sighting
	unwritten map[string]bool
	// committed is the last offset that the group "counter" was told it had stored.
	committed int64
}

func startLoad(t *testing.T, c *brokertest.Cluster) *load {
	l := &load{t: t, cluster: c, brokers: map[brokerkit.BrokerID]*broker.Broker{}, unwritten: map[string]bool{}}
	l.ctx, l.stop = context.WithCancel(context.Background())
	t.Cleanup(func() { l.stop(); l.running.Wait() })
	topic, _ := c.Broker(1).Controller().Metadata().Topic(plain)
	l.plainID = topic.ID
	quick := []kgo.Opt{
		kgo.MetadataMinAge(100 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.ProduceRequestTimeout(2 * time.Second), kgo.RequestTimeoutOverhead(time.Second), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected(),
	}
	for id := brokerkit.BrokerID(1); id <= stormBrokers; id++ {
		l.through(id, c.Broker(id))
		l.running.Go(func() { l.produceWithoutClient(id) })
	}
	producer, counter := c.Client(quick...), c.Client(quick...)
	_, _, err := producer.ProducerID(l.ctx) // under a mutex, so before anything can make it wait
	require.NoError(t, err)
	member := c.Client(append(quick, kgo.ConsumerGroup("readers"), kgo.ConsumeTopics(plain, compacted), kgo.DisableAutoCommit())...)
	l.running.Go(func() { l.produce(producer) })
	l.running.Go(func() { l.count(kadm.NewClient(counter)) })
	l.running.Go(func() { l.follow(1, plain) })
	l.running.Go(func() { l.follow(2, compacted) })
	var consuming sync.WaitGroup
	consuming.Go(func() { l.consume(member) })
	t.Cleanup(consuming.Wait)
	return l
}

func (l *load) through(id brokerkit.BrokerID, b *broker.Broker) {
	l.locked(func() { l.brokers[id] = b })
}

func (l *load) broker(id brokerkit.BrokerID) (b *broker.Broker) {
	l.locked(func() { b = l.brokers[id] })
	return b
}

func (l *load) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *load) saw(topic string, partition int32, offset int64, key, value []byte) {
	tp := brokerkit.TopicPartition{Topic: topic, Partition: partition}
	l.locked(func() { l.sightings = append(l.sightings, sighting{tp, offset, string(key), string(value)}) })
}

func (l *load) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
	}
	return l.ctx.Err() == nil
}

func numbered(producer string, n int) broker.Record {
	return broker.Record{Key: fmt.Append(nil, n%5), Value: fmt.Appendf(nil, "%s%s %08d", valuePrefix, producer, n)}
}

func (l *load) produce(client *kgo.Client) {
	for n := 0; l.pause(40 * time.Millisecond); n++ {
		r := numbered("client", n)
		client.Produce(context.Background(), &kgo.Record{Topic: stormTopics[n%3].Name, Key: r.Key, Value: r.Value}, func(r *kgo.Record, err error) {
			if err == nil {
				l.saw(r.Topic, r.Partition, r.Offset, r.Key, r.Value)
			} else if _, refused := errors.AsType[*kerr.Error](err); refused { // it also gives up on connections that keep closing
				l.t.Errorf("an idempotent producer was refused %s in %s-%d: %v", r.Value, r.Topic, r.Partition, err)
			}
		})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	assert.NoError(l.t, client.Flush(ctx))
}

func (l *load) produceWithoutClient(id brokerkit.BrokerID) {
	for n := 0; l.pause(100 * time.Millisecond); n++ {
		topic, r := stormTopics[n%len(stormTopics)].Name, numbered(fmt.Sprint(id), n)
		ctx, cancel := context.WithTimeout(l.ctx, 2*time.Second)
		receipts, err := l.broker(id).Produce(ctx, topic, r)
		cancel()
		if err == nil && topic != remade {
			l.saw(topic, receipts[0].Partition, receipts[0].Offset, r.Key, r.Value)
		} else if errors.Is(err, broker.ErrNotWritten) {
			l.locked(func() { l.unwritten[string(r.Value)] = true })
		}
	}
}

func (l *load) follow(id brokerkit.BrokerID, topic string) {
	for next := int64(0); l.pause(100 * time.Millisecond); {
		for r, err := range l.broker(id).Follow(l.ctx, topic, 0, next) {
			if assert.NotErrorIs(l.t, err, broker.ErrTruncated); err == nil {
				l.saw(topic, 0, r.Offset, r.Key, r.Value)
				next = r.Offset + 1
			}
		}
	}
}

// consume commits with requests of its own: the client's would wait on a mutex while it
// joins, which stops synctest's clock.
func (l *load) consume(client *kgo.Client) {
	for ; ; time.Sleep(300 * time.Millisecond) {
		fetches := client.PollRecords(nil, 0) //nolint:staticcheck // a nil context is how to ask not to wait
		if l.t.Context().Err() != nil {
			return
		}
		fetches.EachRecord(func(r *kgo.Record) { l.saw(r.Topic, r.Partition, r.Offset, r.Key, r.Value) })
		commit := kmsg.NewPtrOffsetCommitRequest()
		commit.Group, commit.Topics = "readers", []kmsg.OffsetCommitRequestTopic{{Topic: plain, TopicID: l.plainID}}
		commit.MemberID, commit.Generation = client.GroupMetadata()
		for partition, at := range client.UncommittedOffsets()[plain] {
			commit.Topics[0].Partitions = append(commit.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: at.Offset})
		}
		_, _ = commit.RequestWith(l.t.Context(), client) // the next one makes up for it
	}
}

func (l *load) count(admin *kadm.Client) {
	for n := int64(1); l.pause(200 * time.Millisecond); n++ {
		var offsets kadm.Offsets
		offsets.AddOffset(plain, 0, n, -1)
		if admin.CommitAllOffsets(l.ctx, "counter", offsets) == nil {
			l.locked(func() { l.committed = n })
		}
	}
}

// finish returns once the producers have stopped, and every record has its answer.
func (l *load) finish() {
	l.stop()
	l.running.Wait()
}

func (s *storm) check() {
	for partition, records := range s.Read(plain) {
		s.WaitCommitted("readers", plain, int32(partition), int64(len(records)))
	}
	s.WaitCommitted("counter", plain, 0, s.load.committed)
	metadata := s.Broker(s.WaitController()).Controller().Metadata()
	time.Sleep(2 * time.Second) // for followers to hear the last watermark
	s.Close()

	s.load.mu.Lock()
	defer s.load.mu.Unlock()
	require.NotEmpty(s.t, s.load.sightings)
	held := map[brokerkit.BrokerID][]string{}
	for _, topic := range metadata.Topics() {
		for _, p := range topic.Partitions {
			var copies []replicaCopy
			for _, id := range p.Replicas {
				held[id] = append(held[id], p.String())
				copies = append(copies, s.readCopy(id, p.TopicPartition))
			}
			for _, c := range copies {
				s.checkCopy(c, p.TopicPartition)
				if topic.Name != "__consumer_offsets" { // which its group is still writing to
					s.compareCopies(c, copies[0], topic.Name == compacted)
				}
			}
		}
	}
	for id, want := range held {
		names, err := s.Disk(id).List(brokertest.Dir)
		require.NoError(s.t, err)
		logs := slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, "-") || strings.HasSuffix(name, "-stray") })
		require.ElementsMatch(s.t, want, logs, "the logs of broker %d", id)
	}
}

// A replicaCopy is what one broker's disk holds of a partition.
type replicaCopy struct {
	name       string
	start, end int64
	records    map[int64]log.Record
	// epochs holds the leader epoch of each offset, and latest the last offset of each key.
	epochs map[int64]int32
	latest map[string]int64
}

func (s *storm) readCopy(id brokerkit.BrokerID, tp brokerkit.TopicPartition) replicaCopy {
	l, err := log.Open(path.Join(brokertest.Dir, tp.String()), log.Options{FS: s.Disk(id), ReadOnly: true})
	require.NoError(s.t, err)
	defer l.Close()
	c := replicaCopy{
		name: fmt.Sprintf("%s on broker %d", tp, id), start: l.StartOffset(), end: l.EndOffset(),
		records: map[int64]record.Record{}, epochs: map[int64]int32{}, latest: map[string]int64{},
	}
	for r, err := range l.Records(c.start) {
		require.NoError(s.t, err, c.name)
		c.records[r.Offset], c.latest[string(r.Key)] = r, r.Offset
	}
	for offset := c.start; offset < c.end; offset++ {
		c.epochs[offset] = l.EpochAt(offset)
	}
	return c
}

// checkCopy wants every record that anyone saw, each once, and each producer's in order.
func (s *storm) checkCopy(c replicaCopy, tp brokerkit.TopicPartition) {
	for _, seen := range s.load.sightings {
		r, kept := c.records[seen.offset]
		cleaned := tp.Topic == retained && seen.offset < c.start || tp.Topic == compacted && c.latest[seen.key] > seen.offset
		if seen.TopicPartition == tp && (kept || !cleaned) {
			require.Equal(s.t, seen.value, string(r.Value), "offset %d of %s", seen.offset, c.name)
		}
	}
	last := map[string]string{}
	for _, offset := range slices.Sorted(maps.Keys(c.records)) {
		value := string(c.records[offset].Value)
		if producer, _, _ := strings.Cut(value, " "); strings.HasPrefix(value, valuePrefix) {
			require.Greater(s.t, value, last[producer], "repeated or out of order at offset %d of %s", offset, c.name)
			require.False(s.t, s.load.unwritten[value], "%q was called not written, and is in %s", value, c.name)
			last[producer] = value
		}
	}
}

// compareCopies lets replicas differ only in how far cleanup has got.
func (s *storm) compareCopies(a, b replicaCopy, compacted bool) {
	require.Equal(s.t, a.end, b.end, "the ends of %s and %s", a.name, b.name)
	for offset := max(a.start, b.start); offset < a.end; offset++ {
		require.Equal(s.t, a.epochs[offset], b.epochs[offset], "the epoch at offset %d of %s and %s", offset, a.name, b.name)
		x, inA := a.records[offset]
		if y, inB := b.records[offset]; inA && inB || !compacted {
			require.Equal(s.t, x, y, "offset %d of %s and %s", offset, a.name, b.name)
		}
	}
	if compacted {
		require.Equal(s.t, a.latest, b.latest, "the latest offset of each key in %s and %s", a.name, b.name)
	}
}
