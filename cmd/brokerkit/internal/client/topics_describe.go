package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type topicDescription struct {
	Name              string                 `json:"name"`
	ID                brokerkit.TopicID      `json:"id"`
	PartitionCount    int                    `json:"partition_count"`
	ReplicationFactor int                    `json:"replication_factor"`
	Configs           map[string]string      `json:"configs"`
	Partitions        []partitionDescription `json:"partitions"`
}

type partitionDescription struct {
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
	Adding    []int32 `json:"adding,omitempty"`
	Removing  []int32 `json:"removing,omitempty"`
}

func (p partitionDescription) replicationFactor() int { return len(p.Replicas) - len(p.Adding) }

func newTopicsDescribe(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "describe [TOPIC...]", Short: "Show topics' settings, leaders and replicas", ValidArgsFunction: c.complete(topicNames),
		Example: `  brokerkit topics describe orders
  brokerkit topics describe --under-replicated`,
	}
	under := cmd.Flags().Bool("under-replicated", false, "show only partitions with a replica out of sync")
	offline := cmd.Flags().Bool("unavailable", false, "show only partitions with no leader")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, names []string) error {
		topics, err := s.describeTopics(ctx, names)
		if err != nil {
			return err
		}
		filtered := *under || *offline
		for i := range topics {
			topics[i].Partitions = slices.DeleteFunc(topics[i].Partitions, func(p partitionDescription) bool {
				troubled := *under && len(p.ISR) < p.replicationFactor() || *offline && p.Leader < 0
				return filtered && !troubled
			})
		}
		topics = slices.DeleteFunc(topics, func(t topicDescription) bool { return len(t.Partitions) == 0 })
		return cli.Print(cmd, orEmpty(topics), func(p *cli.Printer) {
			for _, t := range topics {
				t.print(p, !filtered)
			}
		})
	})
	return cmd
}

// metadata describes the named topics, all of which must exist, or with no names every topic.
func (s *session) metadata(ctx context.Context, names ...string) (kadm.Metadata, error) {
	m, err := s.admin.Metadata(ctx, names...)
	if err != nil {
		return m, err
	}
	var failed cli.Errors
	for _, t := range m.Topics.Sorted() {
		if t.Err != nil {
			failed = append(failed, refusal("topic "+t.Topic, t.Err, ""))
		}
	}
	return m, failed.Err()
}

func (s *session) describeTopics(ctx context.Context, names []string) (topics []topicDescription, err error) {
	m, err := s.metadata(ctx, names...)
	if err != nil || len(m.Topics) == 0 {
		return nil, err
	}
	configs, err := s.topicSettings(ctx, m.Topics.Names()...)
	if err != nil {
		return nil, err
	}
	// Only the controller knows of reassignments. This command is needed most when there is no controller,
	// so it waits only briefly.
	brief, cancel := context.WithTimeout(ctx, min(s.timeout, connectTimeout)/2)
	defer cancel()
	moves, err := s.listReassignments(brief)
	if err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
		cli.Notef(s.cmd, "Reassignments are not shown, since the controller did not list them: %v", err)
	}
	for _, t := range m.Topics.Sorted() {
		d := topicDescription{Name: t.Topic, ID: brokerkit.TopicID(t.ID), PartitionCount: len(t.Partitions), Configs: map[string]string{}}
		for _, config := range configs[t.Topic] {
			if config.Source != kmsg.ConfigSourceDefaultConfig {
				d.Configs[config.Key] = config.MaybeValue()
			}
		}
		for _, p := range t.Partitions.Sorted() {
			move := moves[brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}]
			d.Partitions = append(d.Partitions, partitionDescription{p.Partition, p.Leader, orEmpty(p.Replicas), orEmpty(p.ISR), move.Adding, move.Removing})
			d.ReplicationFactor = d.Partitions[0].replicationFactor()
		}
		topics = append(topics, d)
	}
	return topics, nil
}

func (s *session) topicSettings(ctx context.Context, names ...string) (map[string][]kadm.Config, error) {
	described, err := s.admin.DescribeTopicConfigs(ctx, names...)
	configs := map[string][]kadm.Config{}
	for _, r := range described {
		configs[r.Name] = r.Configs
		if err == nil {
			err = refusal("topic "+r.Name, r.Err, r.ErrMessage)
		}
	}
	return configs, err
}

// print follows kafka-topics.sh, tabs included, since scripts parse that.
func (t topicDescription) print(p *cli.Printer, header bool) {
	var configs []string
	for _, name := range slices.Sorted(maps.Keys(t.Configs)) {
		configs = append(configs, name+"="+t.Configs[name])
	}
	if header {
		p.Fields("Topic: "+t.Name, "TopicId: "+t.ID.String(), fmt.Sprint("PartitionCount: ", t.PartitionCount),
			fmt.Sprint("ReplicationFactor: ", t.ReplicationFactor), "Configs: "+strings.Join(configs, ","))
	}
	for _, part := range t.Partitions {
		leader := "none"
		if part.Leader >= 0 {
			leader = fmt.Sprint(part.Leader)
		}
		fields := []string{
			"", "Topic: " + t.Name, fmt.Sprint("Partition: ", part.Partition), "Leader: " + leader,
			"Replicas: " + joinIDs(part.Replicas), "Isr: " + joinIDs(part.ISR),
		}
		if len(part.Adding)+len(part.Removing) > 0 {
			fields = append(fields, "Adding Replicas: "+joinIDs(part.Adding), "Removing Replicas: "+joinIDs(part.Removing))
		}
		p.Fields(fields...)
	}
}

func joinIDs(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}
