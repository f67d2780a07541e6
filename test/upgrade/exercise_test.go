package upgrade

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/workload"
)

// roundsTopic has one record from each round, whose value is its offset. The round's number
// is also in the topic's retention.bytes.
const roundsTopic = "rounds"

func retentionBytes(round int) string { return strconv.Itoa(1<<30 + round) }

func topicOfRound(round int) string { return fmt.Sprintf("round-%d", round) }

func (c *cluster) createTopics() {
	admin := kadm.NewClient(c.Client())
	for _, topic := range []string{roundsTopic, ledgerTopic} {
		_, err := admin.CreateTopic(workload.Patient(c.t), 1, -1, nil, topic)
		require.NoError(c.t, err)
	}
}

// exercise waits for full ISRs. It then reads what the round before stored, perhaps through
// the other release, and stores more: offsets, a producer id, a topic, a deletion and a setting.
func (c *cluster) exercise() {
	c.t.Helper()
	c.AwaitProgress()
	c.Healthy()
	c.AwaitProgress()
	c.committed = c.Resume("resumer", c.committed)

	client := c.Client(kgo.UnknownTopicRetries(-1))
	defer client.Close()
	c.produceRound(client)
	c.writeLedger(client)
	admin := kadm.NewClient(client)
	if c.rounds > 0 {
		c.requireMetadataOfRound(admin, c.rounds-1)
	}
	c.storeMetadataOfRound(admin, c.rounds)
	c.rounds++
}

// produceRound uses a new client. Were it given an id twice, its record would be taken for a duplicate.
func (c *cluster) produceRound(client *kgo.Client) {
	c.t.Helper()
	rec := &kgo.Record{Topic: roundsTopic, Value: []byte(strconv.Itoa(c.rounds))}
	require.NoError(c.t, client.ProduceSync(workload.Patient(c.t), rec).FirstErr())
	require.EqualValues(c.t, c.rounds, rec.Offset)
	require.False(c.t, c.producerIDs[rec.ProducerID], "producer id %d was issued twice", rec.ProducerID)
	c.producerIDs[rec.ProducerID] = true
}

func (c *cluster) storeMetadataOfRound(admin *kadm.Client, round int) {
	c.t.Helper()
	ctx := workload.Patient(c.t)
	// A client that retries can be told of its own first attempt.
	if _, err := admin.CreateTopic(ctx, 2, -1, nil, topicOfRound(round)); !errors.Is(err, kerr.TopicAlreadyExists) {
		require.NoError(c.t, err)
	}
	if round > 0 {
		if _, err := admin.DeleteTopic(ctx, topicOfRound(round-1)); !errors.Is(err, kerr.UnknownTopicOrPartition) {
			require.NoError(c.t, err)
		}
	}
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.bytes", Value: new(retentionBytes(round))}}, roundsTopic)
	require.NoError(c.t, err)
	require.NoError(c.t, altered[0].Err)
}

func (c *cluster) requireMetadataOfRound(admin *kadm.Client, round int) {
	c.t.Helper()
	c.eventually("the last round's topics and setting", func(ctx context.Context) error {
		md, err := admin.Metadata(ctx)
		if err != nil {
			return err
		}
		if !md.Topics.Has(topicOfRound(round)) || md.Topics.Has(topicOfRound(round-1)) {
			return fmt.Errorf("after round %d the topics are %v", round, md.Topics.Names())
		}
		described, err := admin.DescribeTopicConfigs(ctx, roundsTopic)
		if err != nil {
			return err
		}
		for _, setting := range described[0].Configs {
			if setting.Key == "retention.bytes" && setting.MaybeValue() == retentionBytes(round) {
				return nil
			}
		}
		return fmt.Errorf("retention.bytes is not that of round %d", round)
	})
}

func (c *cluster) requireEveryRound(topic string) {
	c.t.Helper()
	reader, ctx := c.Client(kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted())), workload.Patient(c.t)
	for next := 0; next < c.rounds; {
		for rec := range reader.PollFetches(ctx).RecordsAll() {
			require.Equal(c.t, strconv.Itoa(next), string(rec.Value))
			next++
		}
		require.NoError(c.t, ctx.Err())
	}
}
