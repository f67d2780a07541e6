package groups

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/serve"
)

func TestMain(m *testing.M) {
	// The tests spend their time waiting for clients, so run more of them than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

// A scene is a broker, and a client with which to fill and watch it.
type scene struct {
	*serve.Broker
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
	// ends has the number of records in each partition of each topic.
	ends map[string][]int64
}

// newScene starts a broker that is the test's own, so tests run side by side.
func newScene(t *testing.T, settings map[string]string) *scene {
	t.Parallel()
	return sceneOn(t, serve.Start(t, serve.Config{Settings: settings}))
}

func sceneOn(t *testing.T, b *serve.Broker) *scene {
	cl, err := kgo.NewClient(kgo.SeedBrokers(b.Addr), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.ProducerBatchCompression(kgo.GzipCompression())) // the one codec that kafkajs has
	require.NoError(t, err)
	t.Cleanup(cl.Close)
	return &scene{b, t, cl, kadm.NewClient(cl), map[string][]int64{}}
}

func (s *scene) createTopic(topic string, partitions int32) {
	s.t.Helper()
	_, err := s.admin.CreateTopic(s.t.Context(), partitions, 1, nil, topic)
	require.NoError(s.t, err)
	s.ends[topic] = make([]int64, partitions)
}

// value is what the record at an offset holds, so a value says where it was read.
func value(topic string, partition int32, offset int64) string {
	return fmt.Sprintf("%s/%d/%d", topic, partition, offset)
}

// produce adds n records to each partition, and returns their values.
func (s *scene) produce(topic string, n int) (values []string) {
	s.t.Helper()
	var records []*kgo.Record
	for p := range int32(len(s.ends[topic])) {
		for range n {
			v := value(topic, p, s.ends[topic][p])
			s.ends[topic][p]++
			values, records = append(values, v), append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte(v)})
		}
	}
	require.NoError(s.t, s.client.ProduceSync(s.t.Context(), records...).FirstErr())
	return values
}

func (s *scene) crash() {
	s.t.Helper()
	s.Kill()
	s.Restart()
}

// await polls until check returns nil.
func (s *scene) await(check func() error) {
	s.t.Helper()
	require.NoError(s.t, s.Process().Await(check))
}

// committed returns a group's offset in each partition of orders, or -1.
func (s *scene) committed(group string) ([]int64, error) {
	found, err := s.admin.FetchOffsets(s.t.Context(), group)
	offsets := slices.Repeat([]int64{-1}, len(s.ends["orders"]))
	for p, o := range found["orders"] {
		offsets[p] = o.At
	}
	return offsets, err
}

// awaitCommitted waits until a group has committed every record of orders.
func (s *scene) awaitCommitted(group string) {
	s.t.Helper()
	s.await(func() error {
		offsets, err := s.committed(group)
		if err == nil && !slices.Equal(offsets, s.ends["orders"]) {
			err = fmt.Errorf("%s has committed %v of %v", group, offsets, s.ends["orders"])
		}
		return err
	})
}

// awaitMembers waits until a group is stable with n members, or empty if n is zero.
func (s *scene) awaitMembers(group string, n int) (g kadm.DescribedGroup) {
	s.t.Helper()
	s.await(func() error {
		groups, err := s.admin.DescribeGroups(s.t.Context(), group)
		if g = groups[group]; err == nil && (len(g.Members) != n || g.State != "Stable" && g.State != "Empty") {
			err = fmt.Errorf("%s is %s with %d members, not %d", group, g.State, len(g.Members), n)
		}
		return err
	})
	return g
}

// awaitConsumed waits until each of the values is in one of the lists.
func (s *scene) awaitConsumed(values []string, lists ...func() []string) {
	s.t.Helper()
	s.await(func() error {
		seen := map[string]bool{}
		for _, list := range lists {
			for _, v := range list() {
				seen[v] = true
			}
		}
		if i := slices.IndexFunc(values, func(v string) bool { return !seen[v] }); i >= 0 {
			return fmt.Errorf("nobody has consumed %s", values[i])
		}
		return nil
	})
}

// An inbox collects values from any goroutine.
type inbox struct {
	mu     sync.Mutex
	values []string
}

func (in *inbox) add(value []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.values = append(in.values, string(value))
}

func (in *inbox) list() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.values)
}
