package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

const damagedRecords = 30_000

// fillSegments gives a topic several segments of small batches, and returns its leader and
// a line for each record with its offset and value.
func fillSegments(t *testing.T, c *workload.Cluster, topic string) (leader int32, lines string) {
	client := c.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(32<<10))
	_, err := kadm.NewClient(client).CreateTopic(workload.Patient(t), 1, 3, nil, topic)
	require.NoError(t, err)
	var records []*kgo.Record
	var text strings.Builder
	for i := range damagedRecords {
		records = append(records, kgo.StringRecord(fmt.Sprintf("%0100d", i)))
		fmt.Fprintf(&text, "%d %0100d\n", i, i)
	}
	require.NoError(t, client.ProduceSync(workload.Patient(t), records...).FirstErr())
	return c.Healthy().Topics[topic].Partitions[0].Leader, text.String()
}

// flipSealed flips a bit in one batch of a replica's first segment, and waits for nothing.
// The function that it returns waits until that file is as it was.
func flipSealed(t *testing.T, b *serve.Broker, topic string, batch, at int) (awaitRepair func()) {
	name := filepath.Join(b.PartitionDir(topic, 0), fmt.Sprintf("%020d.log", 0))
	sound, err := os.ReadFile(name)
	require.NoError(t, err)
	position := 0
	for range batch {
		position += record.Batch(sound[position:]).Size()
	}
	f, err := os.OpenFile(name, os.O_RDWR, 0)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte{sound[position+at] ^ 1<<5}, int64(position+at))
	require.NoError(t, errors.Join(err, f.Close()))
	return func() {
		workload.Eventually(t, "the repair", func(context.Context) error {
			if data, err := os.ReadFile(name); err != nil || len(data) < position+at+1 || !slices.Equal(data[:position+at+1], sound[:position+at+1]) {
				return errors.Join(err, errors.New("it differs"))
			}
			return nil
		})
	}
}

func output(t *testing.T, program string, args ...string) string {
	out, err := exec.CommandContext(workload.Patient(t), program, args...).Output()
	require.NoError(t, err)
	return string(out)
}

// readers each return a topic as fillSegments does.
var readers = map[string]func(t *testing.T, c *workload.Cluster, topic string) string{
	"kcat": func(t *testing.T, c *workload.Cluster, topic string) string {
		return output(t, "kcat", "-C", "-e", "-q", "-b", c.Brokers[0].Addr, "-t", topic, "-f", `%o %s\n`)
	},
	"consume": func(t *testing.T, c *workload.Cluster, topic string) string {
		var text strings.Builder
		for i, value := range strings.Fields(output(t, serve.Binary(t), "consume", topic, "-b", c.Brokers[0].Addr)) {
			fmt.Fprintln(&text, i, value)
		}
		return text.String()
	},
	"franz-go": func(t *testing.T, c *workload.Cluster, topic string) string {
		var text strings.Builder
		client := c.Client(kgo.ConsumeTopics(topic))
		for ctx, last := workload.Patient(t), int64(-1); last < damagedRecords-1; {
			fetches := client.PollFetches(ctx)
			require.NoError(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				last = r.Offset
				fmt.Fprintln(&text, r.Offset, string(r.Value))
			}
		}
		return text.String()
	},
}

func TestEachClientReadsEveryRecordThroughAFlipOnTheLeader(t *testing.T) {
	const bit13OfTheFirstOffset, inAValue = 6, 100
	c := workload.Start(t, "", backend.RaftURL(t, 3), 3)
	for name, read := range readers {
		for _, at := range []int{bit13OfTheFirstOffset, inAValue} {
			topic := name + strconv.Itoa(at)
			leader, want := fillSegments(t, c, topic)
			awaitRepair := flipSealed(t, c.Broker(leader), topic, 5, at)
			got := read(t, c, topic)
			require.True(t, want == got, "%s got %d lines", topic, strings.Count(got, "\n"))
			awaitRepair()
			require.Equal(t, leader, c.Healthy().Topics[topic].Partitions[0].Leader)
		}
	}
}

func TestDamageHealsBesideBrokersOfTheLastRelease(t *testing.T) {
	c := workload.Start(t, serve.LastRelease(t), backend.RaftURL(t, 3), 3)
	id, want := fillSegments(t, c, "t")
	upgraded := c.Broker(id)
	upgraded.Stop()
	upgraded.Program = serve.Binary(t)
	// Open verifies a small active segment, which the follower then polls its leader for.
	names, err := filepath.Glob(filepath.Join(upgraded.PartitionDir("t", 0), "*.log"))
	require.NoError(t, err)
	active := names[len(names)-1]
	sound, err := os.ReadFile(active)
	require.NoError(t, err)
	damaged := slices.Clone(sound)
	damaged[100] ^= 1
	require.NoError(t, os.WriteFile(active, damaged, 0o600))
	upgraded.Restart()
	workload.Eventually(t, "the follower's repair", func(context.Context) error {
		if data, err := os.ReadFile(active); !slices.Equal(data, sound) {
			return errors.Join(err, errors.New("it differs"))
		}
		return nil
	})
	aside, err := filepath.Glob(filepath.Join(upgraded.Dir, "*-stray"))
	require.NoError(t, err)
	require.Empty(t, aside)

	// As the leader it can only make way, and be refilled.
	c.Healthy()
	workload.Eventually(t, "its election", func(ctx context.Context) error {
		if _, err := kadm.NewClient(c.Client()).ElectLeaders(ctx, kadm.ElectPreferredReplica, nil); err != nil || c.Healthy().Topics["t"].Partitions[0].Leader != id {
			return errors.Join(err, errors.New("another leads"))
		}
		return nil
	})
	awaitRepair := flipSealed(t, upgraded, "t", 5, 6)
	require.True(t, want == readers["franz-go"](t, c, "t"))
	awaitRepair()
}
