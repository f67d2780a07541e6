package client

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

func newRebalance(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "rebalance", Short: "Even out the brokers' bytes and leaders", Args: cli.Args(0, 0),
		Long: `Even out the bytes, replicas and leaders of the brokers that are up, with few moves, and put no partition
on fewer racks. A partition that has a replica on a broker that is down is left alone.

The controller does the work, so an interrupt ends only the watching. Run the command again to go on
watching, or to change the throttle.`,
		Example: `  brokerkit rebalance --dry-run
  brokerkit rebalance --throttle 200MiB`,
	}
	flags := addBalanceFlags(cmd, "end the rebalance, and undo its unfinished moves")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the moves, and make none")
	cmd.MarkFlagsMutuallyExclusive("cancel", "dry-run")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, _ []string) error {
		if !flags.cancel {
			s.noteBrokersDown(ctx)
		}
		if *dryRun {
			answer, err := s.balanceQuery(ctx, balancewire.Query{Plan: true})
			if err != nil {
				return err
			}
			return cli.Print(cmd, answer.Plan, func(p *cli.Printer) { printRebalancePlan(p, answer.Plan) })
		}
		return s.runBalanceWork(ctx, balanceWork{
			name:      "rebalance",
			begin:     balancewire.Command{Action: balancewire.Rebalance},
			cancel:    balancewire.Command{Action: balancewire.CancelRebalance},
			done:      controller.BalanceStatus.RebalanceDone,
			cancelled: "not running",
			finished:  "done",
		}, flags)
	})
	return cmd
}

// noteBrokersDown says which brokers a rebalance will leave out. Any failure is left to the next request.
func (s *session) noteBrokersDown(ctx context.Context) {
	answer, _ := s.balanceQuery(ctx, balancewire.Query{})
	for _, b := range answer.Status.Brokers {
		if !b.Up && !b.Retiring && b.Replicas > 0 {
			cli.Notef(s.cmd, "Broker %d is down, so its partitions stay where they are. If it is gone for good, run 'brokerkit brokers retire %[1]d'.", b.ID)
		}
	}
}

func printRebalancePlan(p *cli.Printer, plan controller.RebalancePlan) {
	join := func(ids []brokerkit.BrokerID) string {
		return joinIDs(slicex.Map(ids, func(id brokerkit.BrokerID) int32 { return int32(id) }))
	}
	if len(plan.Moves) > 0 {
		rows := [][]string{{"TOPIC", "PARTITION", "FROM", "TO", "COPIES"}}
		for _, m := range plan.Moves {
			rows = append(rows, []string{m.Topic, fmt.Sprint(m.Partition), join(m.From), join(m.To), formatBytes(m.BytesToCopy)})
		}
		p.Table(rows)
		p.Linef("")
	}
	rows := [][]string{{"BROKER", "BYTES", "REPLICAS", "PREFERRED LEADERS"}}
	for _, b := range plan.Brokers {
		rows = append(rows, []string{
			fmt.Sprint(b.ID),
			formatBytes(b.Before.Bytes) + " -> " + formatBytes(b.After.Bytes),
			fmt.Sprint(b.Before.Replicas, " -> ", b.After.Replicas),
			fmt.Sprint(b.Before.PreferredLeaders, " -> ", b.After.PreferredLeaders),
		})
	}
	p.Table(rows)
	p.Linef("")
	p.Linef("A rebalance would change %s, and copy %s.", cli.Count(len(plan.Moves), "partition"), formatBytes(plan.BytesToCopy))
}
