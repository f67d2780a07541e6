package client

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func newTopics(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "topics", Short: "Create, list, describe, alter and delete topics"}
	cmd.AddCommand(newTopicsCreate(c), newTopicsList(c), newTopicsDescribe(c), newTopicsAlter(c), newTopicsDelete(c))
	return cmd
}

// parsePairs reads the KEY=VALUE arguments of a flag, and calls add for each.
func parsePairs(flag string, pairs []string, add func(key, value string)) error {
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return cli.Usagef("--%s %q is not KEY=VALUE", flag, pair)
		}
		add(key, value)
	}
	return nil
}

func newTopicsCreate(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create TOPIC...", Short: "Create topics", Args: cli.Args(1, -1), ValidArgsFunction: cobra.NoFileCompletions,
		Example: `  brokerkit topics create orders
  brokerkit topics create prices --partitions 6 --replication-factor 3 --set cleanup.policy=compact`,
	}
	partitions := cmd.Flags().Int32P("partitions", "p", -1, "the number `N` of partitions; -1 leaves it to the broker")
	factor := cmd.Flags().Int16P("replication-factor", "r", -1, "the number `N` of replicas; -1 leaves it to the broker")
	set := cmd.Flags().StringArray("set", nil, "a topic setting, as `KEY=VALUE`; may be repeated")
	ifAbsent := cmd.Flags().Bool("if-not-exists", false, "succeed if the topic exists already")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		settings := map[string]*string{}
		if err := parsePairs("set", *set, func(key, value string) { settings[key] = &value }); err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			created, err := s.admin.CreateTopics(ctx, *partitions, *factor, settings, names...)
			if err != nil {
				return err
			}
			var o outcomes
			for _, name := range slices.Sorted(maps.Keys(created)) {
				t := created[name]
				if *ifAbsent && errors.Is(t.Err, kerr.TopicAlreadyExists) {
					o.add(t.Topic, "exists", nil)
				} else {
					o.add(t.Topic, "created", refusal("topic "+t.Topic, t.Err, t.ErrMessage))
				}
			}
			return o.print(cmd)
		})
	}
	return cmd
}

func newTopicsList(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List topics", Args: cli.Args(0, 0), Example: "  brokerkit topics list -b 10.0.0.1:9092"}
	internal := cmd.Flags().Bool("internal", false, "include the brokers' own topics")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, _ []string) error {
		topics, err := s.admin.ListTopicsWithInternal(ctx)
		if err != nil {
			return err
		}
		if !*internal {
			topics.FilterInternal()
		}
		names := topics.Names()
		return cli.Print(cmd, orEmpty(names), func(p *cli.Printer) {
			for _, name := range names {
				p.Fields(name)
			}
		})
	})
	return cmd
}

func newTopicsAlter(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "alter TOPIC", Short: "Add partitions to a topic, or change its settings", Args: cli.Args(1, 1), ValidArgsFunction: c.complete(topicNames),
		Example: `  brokerkit topics alter orders --partitions 12
  brokerkit topics alter orders --set retention.ms=86400000 --unset segment.bytes`,
	}
	partitions := cmd.Flags().Int32P("partitions", "p", 0, "the new number `N` of partitions, which changes where keys go")
	set := cmd.Flags().StringArray("set", nil, "override a setting, as `KEY=VALUE`; may be repeated")
	unset := cmd.Flags().StringArray("unset", nil, "return the setting `KEY` to the broker's default; may be repeated")
	cmd.MarkFlagsOneRequired("partitions", "set", "unset")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var changes []kadm.AlterConfig
		if err := parsePairs("set", *set, func(key, value string) { changes = append(changes, kadm.AlterConfig{Name: key, Value: &value}) }); err != nil {
			return err
		}
		changes = append(changes, deletions(*unset...)...)
		return c.run(cmd, func(ctx context.Context, s *session) (err error) {
			topic := args[0]
			if cmd.Flags().Changed("partitions") {
				err = s.growAndAlter(ctx, topic, int(*partitions), changes)
			} else {
				err = firstAlterError("topic")(s.admin.AlterTopicConfigs(ctx, changes, topic))
			}
			var o outcomes
			o.add(topic, "altered", err)
			return o.print(cmd)
		})
	}
	return cmd
}

// growAndAlter adds partitions and changes settings. It validates the settings first, since partitions
// cannot be taken away again.
func (s *session) growAndAlter(ctx context.Context, topic string, partitions int, changes []kadm.AlterConfig) error {
	if len(changes) > 0 {
		if err := firstAlterError("topic")(s.admin.ValidateAlterTopicConfigs(ctx, changes, topic)); err != nil {
			return err
		}
	}
	grown, err := s.admin.UpdatePartitions(ctx, partitions, topic)
	if err == nil {
		err = refusal("topic "+topic, grown[topic].Err, grown[topic].ErrMessage)
	}
	if err != nil || len(changes) == 0 {
		return err
	}
	return firstAlterError("topic")(s.admin.AlterTopicConfigs(ctx, changes, topic))
}

func deletions(names ...string) (changes []kadm.AlterConfig) {
	for _, name := range names {
		changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
	}
	return changes
}

// firstAlterError returns a function that finds the first failure in altering the settings
// of things of one kind.
func firstAlterError(kind string) func(kadm.AlterConfigsResponses, error) error {
	return func(responses kadm.AlterConfigsResponses, err error) error {
		for _, r := range responses {
			if err == nil {
				err = refusal(kind+" "+r.Name, r.Err, r.ErrMessage)
			}
		}
		return err
	}
}

func newTopicsDelete(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete TOPIC...", Short: "Delete topics and their records", Args: cli.Args(1, -1), ValidArgsFunction: c.complete(topicNames),
		Example: "  brokerkit topics delete orders",
	}
	ifPresent := cmd.Flags().Bool("if-exists", false, "succeed if there is no such topic")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, names []string) error {
		deleted, err := s.admin.DeleteTopics(ctx, names...)
		if err != nil {
			return err
		}
		var o outcomes
		for _, name := range slices.Sorted(maps.Keys(deleted)) {
			t := deleted[name]
			if *ifPresent && errors.Is(t.Err, kerr.UnknownTopicOrPartition) {
				o.add(t.Topic, "absent", nil)
			} else {
				o.add(t.Topic, "deleted", refusal("topic "+t.Topic, t.Err, t.ErrMessage))
			}
		}
		return o.print(cmd)
	})
	return cmd
}
