package groups

import (
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A subscription is all that a client is told. Its other settings are its
// defaults, except that without a committed offset it starts at the earliest.
type subscription struct {
	addr, group, topic string
	// roundRobin asks for the one strategy that every client has.
	roundRobin bool
}

// A consumer is a running member of a group.
type consumer struct {
	consumed func() []string
	// stop leaves the group, as the client does when its program ends.
	stop func()
}

// The first of the clients can lead all the others. Not every one can: kafka-go's subscription
// lacks a field of the version that it claims, and as leader librdkafka then assigns it nothing.
var clients = []struct {
	name  string
	start func(*testing.T, subscription) consumer
}{
	{"franz-go", startFranz},
	{"java", startJava},
	{"kcat", startKcat},
	{"kafka-python", startPython},
	{"kafkajs", startKafkaJS},
	{"sarama", startSarama},
	{"kafka-go", startKafkaGo},
}

// startProgram runs a consumer that prints each value on a line.
func startProgram(t *testing.T, cmd *exec.Cmd) consumer {
	p := proc.Background(t, cmd)
	return consumer{
		consumed: func() []string { return strings.Fields(p.Stdout()) },
		stop:     func() { assert.NoError(t, p.Signal(syscall.SIGTERM)) },
	}
}

func startJava(t *testing.T, s subscription) consumer {
	args := []string{"--bootstrap-server", s.addr, "--group", s.group, "--topic", s.topic, "--from-beginning"}
	if s.roundRobin {
		args = append(args, "--command-property", "partition.assignment.strategy=org.apache.kafka.clients.consumer.RoundRobinAssignor")
	}
	return startProgram(t, kafka.Command(t, kafka.ConsoleConsumer, args...))
}

func startKcat(t *testing.T, s subscription) consumer {
	// -E keeps it running while no broker is up.
	return startProgram(t, exec.Command("kcat", "-b", s.addr, "-u", "-E", "-X", "auto.offset.reset=earliest", "-G", s.group, s.topic))
}

func startPython(t *testing.T, s subscription) consumer {
	// Debian's packages are for Debian's interpreter.
	return startProgram(t, exec.Command("/usr/bin/python3", "testdata/consume.py", s.addr, s.group, s.topic))
}

func startKafkaJS(t *testing.T, s subscription) consumer {
	modules, err := peer.Path("node", "node_modules")
	require.NoError(t, err)
	cmd := exec.Command("node", "testdata/consume.js", s.addr, s.group, s.topic, strconv.FormatBool(s.roundRobin))
	cmd.Env = append(os.Environ(), "NODE_PATH="+modules)
	return startProgram(t, cmd)
}

// startLoop calls poll until the consumer is stopped, and then calls leave.
func startLoop(t *testing.T, poll func(context.Context, *inbox), leave func()) consumer {
	ctx, cancel := context.WithCancel(context.Background())
	var in inbox
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			poll(ctx, &in)
		}
		leave()
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return consumer{in.list, cancel}
}

func startFranz(t *testing.T, s subscription) consumer {
	opts := []kgo.Opt{kgo.SeedBrokers(s.addr), kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic)}
	if s.roundRobin {
		opts = append(opts, kgo.Balancers(kgo.RoundRobinBalancer()))
	}
	cl, err := kgo.NewClient(opts...)
	require.NoError(t, err)
	return startLoop(t, pollFranz(cl), cl.Close)
}

func pollFranz(cl *kgo.Client) func(context.Context, *inbox) {
	return func(ctx context.Context, in *inbox) {
		cl.PollFetches(ctx).EachRecord(func(r *kgo.Record) { in.add(r.Value) })
	}
}

func startSarama(t *testing.T, s subscription) consumer {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	if s.roundRobin {
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{sarama.NewBalanceStrategyRoundRobin()}
	}
	group, err := sarama.NewConsumerGroup([]string{s.addr}, s.group, config)
	require.NoError(t, err)
	return startLoop(t, func(ctx context.Context, in *inbox) {
		if err := group.Consume(ctx, []string{s.topic}, saramaHandler{in}); err != nil {
			t.Log("sarama joins again after:", err)
		}
	}, func() { group.Close() })
}

type saramaHandler struct{ *inbox }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		h.add(m.Value)
		session.MarkMessage(m, "")
	}
	return nil
}

func startKafkaGo(t *testing.T, s subscription) consumer {
	r := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{s.addr}, GroupID: s.group, Topic: s.topic})
	return startLoop(t, func(ctx context.Context, in *inbox) {
		m, err := r.FetchMessage(ctx)
		if err == nil {
			in.add(m.Value)
			err = r.CommitMessages(ctx, m)
		}
		if err != nil && ctx.Err() == nil {
			t.Log("kafka-go goes on after:", err)
		}
	}, func() { r.Close() })
}
