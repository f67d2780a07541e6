package client

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func newElect(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "elect [TOPIC[:PARTITION,...]...]", Short: "Return leadership to preferred replicas, or force a leader",
		Long: `Make each partition's first replica its leader. With no topic, it does so for all of them.

With --unclean, a partition that has no leader gets one from outside its in-sync
replicas. The records which that replica lacks are lost.`,
		Example: `  brokerkit elect
  brokerkit elect orders:3 --unclean`,
		ValidArgsFunction: c.complete(topicNames),
	}
	unclean := cmd.Flags().Bool("unclean", false, "give partitions with no leader one that may lack records")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sel, err := parseSelection(args)
		if err != nil {
			return err
		}
		how := kadm.ElectPreferredReplica
		if *unclean {
			how = kadm.ElectLiveReplica
			if len(sel) == 0 {
				return cli.Usagef("--unclean can lose records, so name the topics or partitions")
			}
		}
		return c.run(cmd, func(ctx context.Context, s *session) error { return s.elect(ctx, how, sel) })
	}
	return cmd
}

func (s *session) elect(ctx context.Context, how kadm.ElectLeadersHow, sel selection) error {
	partitions, err := s.partitions(ctx, sel)
	if err != nil {
		return err
	}
	var set kadm.TopicsSet
	for tp := range partitions {
		set.Add(tp.Topic, tp.Partition)
	}
	results, err := s.admin.ElectLeaders(ctx, how, set)
	if err != nil {
		return err
	}
	var o outcomes
	for _, tp := range sortedPartitions(partitions) {
		if r, ok := results[tp.Topic][tp.Partition]; ok && !errors.Is(r.Err, kerr.ElectionNotNeeded) {
			o.add(tp.String(), "elected", refusal("partition "+tp.String(), r.Err, r.ErrMessage))
		}
	}
	if len(o.list) == 0 {
		cli.Notef(s.cmd, "No partition needed an election.")
	}
	return o.print(s.cmd)
}
