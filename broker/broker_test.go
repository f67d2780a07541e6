package broker_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/replica"
)

func TestTopicsSettingsRecordsAndOffsetsSurviveARestart(t *testing.T) {
	cfg := broker.Config{Dir: filepath.Join(t.TempDir(), "new", "données")}
	consume := func(b *broker.Broker) string {
		client, err := b.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
		require.NoError(t, err)
		defer client.Close()
		records := client.PollRecords(t.Context(), 1).Records()
		require.NoError(t, client.CommitRecords(t.Context(), records...))
		return string(records[0].Value)
	}
	b := start(t, cfg)
	settings := map[string]string{"retention.ms": "-1"}
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t", Partitions: 2, Settings: settings}))
	produce(t, b, "t", valued("a", "b")...)
	require.Equal(t, "a", consume(b))
	require.NoError(t, b.Close())

	b = start(t, cfg)
	require.ErrorIs(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}), controller.ErrTopicExists)
	topic, _ := b.Controller().Metadata().Topic("t")
	require.Equal(t, settings, topic.Settings)
	require.Len(t, topic.Partitions, 2)
	require.Equal(t, "b", consume(b))

	l, err := log.Open(filepath.Join(cfg.Dir, "t-0"), log.Options{ReadOnly: true})
	require.NoError(t, err)
	require.EqualValues(t, 2, l.EndOffset())
	require.NoError(t, l.Close())
}

func TestAddresses(t *testing.T) {
	require.Equal(t, "brokerkit.invalid:9092", start(t, broker.Config{}).Addr())
	require.True(t, strings.HasPrefix(start(t, broker.Config{Listen: ":0"}).Addr(), "127.0.0.1:"))

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	b := start(t, broker.Config{Listener: listener, Advertise: "kafka.invalid:19092"})
	client, err := kgo.NewClient(kgo.SeedBrokers(listener.Addr().String()))
	require.NoError(t, err)
	defer client.Close()
	require.NoError(t, client.Ping(t.Context()))
	require.Equal(t, "kafka.invalid:19092", b.Controller().Metadata().Brokers[0].Addr)
}

func TestABadConfigurationIsNamed(t *testing.T) {
	running := broker.Config{Dir: t.TempDir(), Listen: ":0"}
	taken := start(t, running).Addr()
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	store := local.New()
	defer store.Close()
	for want, cfg := range map[string]broker.Config{
		"no data directory":    {},
		"not a directory":      {Dir: file},
		"negative":             {Dir: t.TempDir(), ID: -1},
		"already in use":       {Dir: t.TempDir(), Listen: taken},
		"HOST:PORT":            {Dir: t.TempDir(), Listen: "9092"},
		"no client could":      {Dir: t.TempDir(), Advertise: "0.0.0.0:9092"},
		"must listen":          {Dir: t.TempDir(), Store: store},
		"num.partitions":       {Dir: t.TempDir(), Settings: map[string]string{"num.partition": "3"}},
		"for log.retention.ms": {Dir: t.TempDir(), Settings: map[string]string{"log.retention.ms": "1 day"}},
		running.Dir:            running,
	} {
		_, err := broker.Start(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestADirectoryServesOneBrokerOfOneCluster(t *testing.T) {
	store, other := local.New(), local.New()
	defer store.Close()
	defer other.Close()
	join := func(cfg broker.Config) (*broker.Broker, error) {
		cfg.Listen, cfg.Settings = ":0", map[string]string{"broker.session.timeout.ms": "50"}
		b, err := broker.Start(t.Context(), cfg)
		if err == nil {
			if err = b.Ready(t.Context()); err != nil {
				err = b.Close()
			}
		}
		return b, err
	}
	dir := t.TempDir()
	b, err := join(broker.Config{Dir: dir, ID: 1, Store: store})
	require.NoError(t, err)
	_, err = join(broker.Config{Dir: t.TempDir(), ID: 1, Store: store})
	require.ErrorIs(t, err, controller.ErrDuplicateID)
	require.ErrorContains(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}), "default.replication.factor")
	require.NoError(t, b.Close())

	_, err = join(broker.Config{Dir: dir, ID: 2, Store: store})
	require.ErrorIs(t, err, replica.ErrForeignDirectory)
	require.ErrorContains(t, err, "belongs to broker 1")
	_, err = join(broker.Config{Dir: dir, ID: 1, Store: other})
	require.ErrorIs(t, err, controller.ErrWrongCluster)
}

func TestTheHostLearnsOfAFatalFailure(t *testing.T) {
	store := local.New()
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listen: ":0", Store: store})
	require.NoError(t, err)
	require.NoError(t, b.Ready(t.Context()))
	require.NoError(t, b.Err())
	require.NoError(t, store.Close())
	<-b.Done()
	require.ErrorIs(t, b.Err(), controller.ErrStoreClosed)
}

func TestTheContextBoundsOnlyTheStartAndCloseEndsEveryCall(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	b, err := broker.Start(ctx, broker.Config{Dir: t.TempDir()})
	cancel()
	require.NoError(t, err)
	produce(t, b, "t", valued("a")...)
	for _, err := range b.Follow(t.Context(), "t", 0, 0) {
		if err == nil {
			require.NoError(t, b.Shutdown(t.Context()))
		} else {
			require.ErrorIs(t, err, broker.ErrClosed)
		}
	}
	_, err = b.Produce(t.Context(), "t", valued("b")...)
	require.ErrorIs(t, err, broker.ErrClosed)
	require.ErrorIs(t, err, broker.ErrNotWritten)
	require.ErrorIs(t, b.CreateTopic(t.Context(), broker.Topic{Name: "u"}), broker.ErrClosed)
	_, err = b.Lag(t.Context())
	require.ErrorIs(t, err, broker.ErrClosed)
	_, err = b.Dial(t.Context(), "tcp", b.Addr())
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestATopicsNameCannotLeaveTheDirectory(t *testing.T) {
	root := t.TempDir()
	b := start(t, broker.Config{Dir: filepath.Join(root, "data")})
	for _, name := range []string{"../escaped", "..", ".", "", "a/b", `a\b`, filepath.Join(root, "abs"), "a\x00", strings.Repeat("x", 250)} {
		require.ErrorIs(t, b.CreateTopic(t.Context(), broker.Topic{Name: name}), controller.ErrInvalidTopic, name)
		_, err := b.Produce(t.Context(), name, valued("a")...)
		require.ErrorIs(t, err, controller.ErrInvalidTopic, name)
	}
	entries, err := os.ReadDir(root)
	require.NoError(t, err)
	require.Len(t, entries, 1)
	produce(t, b, strings.Repeat("x", 249), valued("a")...)
}

type slowListener struct{ net.Listener }

func (l slowListener) Close() error {
	time.Sleep(time.Second)
	return l.Listener.Close()
}

func TestAStopThatTakesTimeDoesNotHaltABubblesClock(t *testing.T) {
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Listener = slowListener{cfg.Listener} }}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) { require.NoError(t, c.Broker(1).Close()) })
}
