package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/balance"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func newReassign(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "reassign", Short: "Move replicas onto new brokers, or off old ones",
		Example: `  brokerkit reassign plan --off 2 > plan.json
  brokerkit reassign execute plan.json --throttle 50MiB`,
	}
	cmd.AddCommand(newReassignPlan(c), newReassignExecute(c), &cobra.Command{
		Use: "status [PLAN]", Short: "Show the moves that are under way", Args: cli.Args(0, 1),
		Example: "  brokerkit reassign status", RunE: c.withPlan(showReassignments),
	}, &cobra.Command{
		Use: "wait [PLAN]", Short: "Show progress until the moves end, and then clear their throttle", Args: cli.Args(0, 1),
		Long: `Show progress until the plan's moves end, or with no plan all moves, and then clear their throttle.
It fails if a partition of the plan ends up elsewhere.`,
		Example: "  brokerkit reassign wait plan.json",
		RunE: c.withPlan(func(_ context.Context, s *session, plan balance.Assignment) error {
			return s.awaitReassignments(plan, true)
		}),
	}, &cobra.Command{
		Use: "cancel [PLAN]", Short: "Undo the plan's unfinished moves, or all, and clear their throttle", Args: cli.Args(0, 1),
		Example: "  brokerkit reassign cancel plan.json", RunE: c.withPlan(cancelReassignments),
	})
	return cmd
}

// withPlan calls do with the plan that the argument names. With none, the plan is nil,
// which covers every partition.
func (c *connection) withPlan(do func(context.Context, *session, balance.Assignment) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (err error) {
		var plan balance.Assignment
		if len(args) > 0 {
			if plan, err = readPlan(cmd, args[0]); err != nil {
				return err
			}
		}
		return c.run(cmd, func(ctx context.Context, s *session) error { return do(ctx, s, plan) })
	}
}

func selectionOf(plan balance.Assignment) selection {
	sel := selection{}
	for _, tp := range sortedPartitions(plan) {
		sel[tp.Topic] = append(sel[tp.Topic], tp.Partition)
	}
	return sel
}

func newReassignExecute(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "execute PLAN", Short: "Carry out a plan, and show its progress", Args: cli.Args(1, 1),
		Long: `Carry out a plan, show its progress, and clear the throttle when it is done. PLAN is a file, or - for
standard input. The brokers do the work, so an interrupt ends only the watching.`,
		Example: `  brokerkit reassign execute plan.json --throttle 50MiB
  brokerkit reassign plan | brokerkit reassign execute -`,
	}
	var throttle byteRate
	cmd.Flags().Var(&throttle, "throttle", "limit each broker's copying to this many `BYTES` a second, such as 50MB or 1GiB")
	noWait := cmd.Flags().Bool("no-wait", false, "return once the moves have begun; 'reassign wait' does the rest")
	cmd.RunE = c.withPlan(func(ctx context.Context, s *session, plan balance.Assignment) error {
		if err := s.beginReassignments(ctx, plan, throttle); err != nil {
			return err
		}
		if !*noWait {
			return s.awaitReassignments(plan, throttle > 0)
		}
		if throttle > 0 {
			cli.Notef(cmd, "The throttle stays until 'brokerkit reassign wait' or 'cancel' clears it.")
		}
		var o outcomes
		for _, tp := range sortedPartitions(plan) {
			o.add(tp.String(), "begun", nil)
		}
		return o.print(cmd)
	})
	return cmd
}

// checkNotReassigning fails if any of the partitions is being moved.
func (s *session) checkNotReassigning(ctx context.Context, partitions balance.Assignment) error {
	moves, err := s.reassignmentsOf(ctx, partitions)
	if err == nil && len(moves) > 0 {
		err = fmt.Errorf("partition %v is being moved: wait for that, or cancel it", sortedPartitions(moves)[0])
	}
	return err
}

// beginReassignments sets the throttle and starts the plan, after checking what it can. A plan that is
// under way can be given again, to change its throttle.
func (s *session) beginReassignments(ctx context.Context, plan balance.Assignment, throttle byteRate) error {
	if len(plan) == 0 {
		return nil
	}
	current, err := s.partitions(ctx, selectionOf(plan))
	if err != nil {
		return err
	}
	brokers, err := s.admin.ListBrokers(ctx)
	if err != nil {
		return err
	}
	moves, err := s.reassignmentsOf(ctx, plan)
	if err != nil {
		return err
	}
	var req kadm.AlterPartitionAssignmentsReq
	for _, tp := range sortedPartitions(plan) {
		if m, moving := moves[tp]; moving && !slices.Equal(without(m.Replicas, m.Removing), plan[tp]) {
			return fmt.Errorf("partition %v is being moved elsewhere: wait for that, or cancel it", tp)
		}
		if down := without(without(plan[tp], current[tp].Replicas), brokers.NodeIDs()); len(down) > 0 {
			return fmt.Errorf("the plan moves partition %v to broker %d, and those that are up are %s", tp, down[0], joinIDs(brokers.NodeIDs()))
		}
		req.Assign(tp.Topic, tp.Partition, plan[tp])
	}
	if throttle > 0 {
		err = s.setThrottle(ctx, throttle, plan, current, brokers.NodeIDs())
	}
	if err == nil {
		err = s.alterReassignments(ctx, req)
	}
	if err != nil && throttle > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), min(s.timeout, connectTimeout))
		defer cancel()
		if err := s.clearThrottle(ctx, plan); err != nil {
			cli.Notef(s.cmd, "A throttle may be left, which 'brokerkit reassign cancel' would clear: %v", err)
		}
	}
	return err
}

func (s *session) alterReassignments(ctx context.Context, req kadm.AlterPartitionAssignmentsReq) error {
	responses, err := s.admin.AlterPartitionAssignments(ctx, req)
	if err != nil {
		return err
	}
	var failed cli.Errors
	for _, r := range responses.Sorted() {
		if r.Err != nil {
			failed = append(failed, refusal(fmt.Sprintf("partition %s-%d", r.Topic, r.Partition), r.Err, r.ErrMessage))
		}
	}
	return failed.Err()
}

func cancelReassignments(ctx context.Context, s *session, plan balance.Assignment) error {
	moves, err := s.reassignmentsOf(ctx, plan)
	if err != nil {
		return err
	}
	var req kadm.AlterPartitionAssignmentsReq
	for tp := range moves {
		req.CancelAssign(tp.Topic, tp.Partition)
	}
	responses, err := s.admin.AlterPartitionAssignments(ctx, req)
	if err != nil {
		return err
	}
	var o outcomes
	for _, r := range responses.Sorted() {
		if name := fmt.Sprintf("%s-%d", r.Topic, r.Partition); !errors.Is(r.Err, kerr.NoReassignmentInProgress) {
			o.add(name, "cancelled", refusal("partition "+name, r.Err, r.ErrMessage))
		}
	}
	if len(o.list) == 0 {
		cli.Notef(s.cmd, "Nothing was being moved.")
	}
	if err := s.clearThrottle(ctx, plan); err != nil {
		o.failed = append(o.failed, err)
	}
	return o.print(s.cmd)
}
