package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func newGroups(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "groups", Short: "List, describe, reset, configure and delete classic, consumer and share groups"}
	cmd.AddCommand(newGroupsList(c), newGroupsDescribe(c), newGroupsReset(c), newGroupsSettings(c), newGroupsAlter(c), newGroupsDelete(c))
	return cmd
}

func newGroupsList(c *connection) *cobra.Command {
	type listed struct {
		Name        string    `json:"name"`
		State       string    `json:"state"`
		Coordinator int32     `json:"coordinator"`
		Type        groupType `json:"type"`
	}
	cmd := &cobra.Command{
		Use: "list", Short: "List groups", Args: cli.Args(0, 0),
		Example: `  brokerkit groups list
  brokerkit groups list --type share`,
	}
	only := cmd.Flags().String("type", "", "list only groups of this `TYPE`: classic, consumer or share")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		wanted := groupType(*only)
		if !slices.Contains([]groupType{"", classicGroup, consumerGroup, shareGroup}, wanted) {
			return cli.Usagef("--type %q is not classic, consumer or share", *only)
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			found, err := s.admin.ListGroups(ctx)
			if err != nil {
				return err
			}
			groups := []listed{}
			rows := [][]string{{"GROUP", "STATE", "COORDINATOR", "TYPE"}}
			for _, g := range found.Sorted() {
				if kind := typeNamed(g.GroupType); wanted == "" || kind == wanted {
					groups = append(groups, listed{g.Group, g.State, g.Coordinator, kind})
					rows = append(rows, []string{g.Group, g.State, fmt.Sprint(g.Coordinator), string(kind)})
				}
			}
			return cli.Print(cmd, groups, func(p *cli.Printer) { p.Table(rows) })
		})
	}
	return cmd
}

func newGroupsDelete(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "delete GROUP...", Short: "Delete groups that have no members, and their offsets",
		Args: cli.Args(1, -1), ValidArgsFunction: c.complete(groupNames), Example: "  brokerkit groups delete billing",
		RunE: c.runE(func(ctx context.Context, s *session, names []string) error {
			deleted, err := s.admin.DeleteGroups(ctx, names...)
			if err != nil {
				return err
			}
			var o outcomes
			for _, g := range deleted.Sorted() {
				o.add(g.Group, "deleted", refusal("group "+g.Group, g.Err, ""))
			}
			return o.print(s.cmd)
		}),
	}
}

func newGroupsReset(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "reset GROUP [TOPIC[:PARTITION,...]...] --to POSITION", Short: "Move the offsets of a group that has no members",
		Long: `Move the offsets of a group that has no members. With no topic, it moves every offset that the group has.
A share group forgets what it has delivered and acknowledged in those partitions.

POSITION is ` + offsetSpecSyntax + ".",
		Example: `  brokerkit groups reset billing --to earliest --dry-run
  brokerkit groups reset billing orders:0,1 --to 2026-01-31T08:00:00Z`,
		Args: cli.Args(1, -1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) == 0 {
				return c.complete(groupNames)(cmd, args, prefix)
			}
			return c.complete(topicNames)(cmd, args, prefix)
		},
	}
	to := cmd.Flags().String("to", "", "the `POSITION` to move to")
	dryRun := cmd.Flags().Bool("dry-run", false, "show the new offsets, and change nothing")
	share := cmd.Flags().Bool("share", false, "if the group does not exist, make it a share group")
	_ = cmd.MarkFlagRequired("to")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		spec, err := parseOffsetSpec("to", *to)
		if err != nil {
			return err
		}
		sel, err := parseSelection(args[1:])
		if err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			kept, err := s.offsetsOf(ctx, args[0], *share)
			if err != nil {
				return err
			}
			return s.reset(ctx, args[0], kept, sel, spec, *dryRun)
		})
	}
	return cmd
}

// groupOffsets is a group's offsets, and the way to move them, which depends on its type.
type groupOffsets struct {
	// old is nil for a partition that the group has without an offset.
	old  map[partition]*int64
	move func(ctx context.Context, group string, to kadm.Offsets) error
}

// offsetsOf takes a group that does not exist for a share group if share is set.
func (s *session) offsetsOf(ctx context.Context, group string, share bool) (groupOffsets, error) {
	types, err := s.groupTypes(ctx, group)
	if err != nil {
		return groupOffsets{}, err
	}
	switch kind, exists := types[group]; {
	case kind == shareGroup || share && !exists:
		old, err := s.startOffsets(ctx, group)
		return groupOffsets{old, s.setStartOffsets}, err
	case share:
		return groupOffsets{}, fmt.Errorf("group %s is a %s group, not a share group", group, kind)
	}
	committed, err := s.committedOffsets(ctx, group)
	old := map[partition]*int64{}
	for tp, at := range committed {
		old[tp] = &at
	}
	return groupOffsets{old, s.commitFromOutside}, err
}

// commitFromOutside is refused by the coordinator of a group that has members.
func (s *session) commitFromOutside(ctx context.Context, group string, offsets kadm.Offsets) error {
	committed, err := s.admin.CommitOffsets(ctx, group, offsets)
	err = cmp.Or(err, committed.Error())
	if errors.Is(err, kerr.UnknownMemberID) {
		err = kerr.NonEmptyGroup
	}
	return refusal("group "+group, err, "")
}

// committedOffsets returns a group's offsets. A group that does not exist has none.
func (s *session) committedOffsets(ctx context.Context, group string) (map[partition]int64, error) {
	fetched, err := s.admin.FetchOffsets(ctx, group)
	err = cmp.Or(err, fetched.Error())
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, refusal("group "+group, err, "")
	}
	offsets := map[partition]int64{}
	fetched.Each(func(o kadm.OffsetResponse) {
		if o.At >= 0 {
			offsets[partition{Topic: o.Topic, Partition: o.Partition}] = o.At
		}
	})
	return offsets, nil
}

type resetOffset struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Old       *int64 `json:"old_offset"`
	New       int64  `json:"new_offset"`
}

func (s *session) reset(ctx context.Context, group string, kept groupOffsets, sel selection, spec offsetSpec, dryRun bool) error {
	if len(sel) == 0 {
		if len(kept.old) == 0 {
			return fmt.Errorf("group %s has no offsets: name the topics to give it some", group)
		}
		for tp := range kept.old {
			sel[tp.Topic] = append(sel[tp.Topic], tp.Partition)
		}
	}
	ranges, err := s.resolveOffsets(ctx, sel, spec)
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	changes := []resetOffset{}
	rows := [][]string{{"TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"}}
	for _, tp := range sortedPartitions(ranges) {
		change := resetOffset{Topic: tp.Topic, Partition: tp.Partition, Old: kept.old[tp], New: ranges[tp].at}
		offsets.AddOffset(tp.Topic, tp.Partition, change.New, -1)
		changes = append(changes, change)
		rows = append(rows, []string{tp.Topic, fmt.Sprint(tp.Partition), formatOptional(change.Old), formatOptional(&change.New)})
	}
	if dryRun {
		cli.Notef(s.cmd, "This is a dry run: nothing has changed.")
	} else if err := kept.move(ctx, group, offsets); err != nil {
		return err
	}
	return cli.Print(s.cmd, changes, func(p *cli.Printer) { p.Table(rows) })
}

func formatOptional(n *int64) string {
	if n == nil {
		return ""
	}
	return fmt.Sprint(*n)
}
