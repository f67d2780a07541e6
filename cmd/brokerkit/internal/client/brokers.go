package client

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/healthwire"
)

func newBrokers(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "brokers", Short: "List the brokers, and retire one",
		Example: `  brokerkit brokers list
  brokerkit brokers retire 2`,
	}
	cmd.AddCommand(newBrokersRetire(c), &cobra.Command{
		Use: "list", Short: "List every broker, up, down or retired", Args: cli.Args(0, 0),
		Example: "  brokerkit brokers list --json",
		RunE: c.runE(func(ctx context.Context, s *session, _ []string) error {
			answer, err := s.balanceQuery(ctx, balancewire.Query{})
			if err != nil {
				return err
			}
			return cli.Print(s.cmd, answer.Status.Brokers, func(p *cli.Printer) { printBrokers(p, answer.Status.Brokers) })
		}),
	})
	return cmd
}

func printBrokers(p *cli.Printer, brokers []controller.BrokerStatus) {
	rows := [][]string{{"ID", "ADDRESS", "RACK", "STATE", "REPLICAS", "PREFERRED LEADERS"}}
	for _, b := range brokers {
		state := "down"
		if b.Up {
			state = "up"
		}
		if b.Retiring {
			state += ", retiring"
		} else if b.Retired {
			state += ", retired"
		}
		rows = append(rows, []string{fmt.Sprint(b.ID), b.Addr, b.Rack, state, fmt.Sprint(b.Replicas), fmt.Sprint(b.PreferredLeaders)})
	}
	p.Table(rows)
	for _, b := range brokers {
		if b.Blocked != "" {
			p.Linef("The retirement of broker %d is blocked: %s.", b.ID, b.Blocked)
		}
	}
}

func newBrokersRetire(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "retire ID", Short: "Move a broker's replicas off it, and never give it another", Args: cli.Args(1, 1),
		Long: `Take a broker out of the cluster for good, whether it is up or down. Its replicas move to the other
brokers, it loses any vote in Raft, and its id is never given a replica again. If it is one of three
voters, add another first: two voters cannot outlast the loss of either.

The controller does the work, so an interrupt ends only the watching. Run the command again to go on
watching, or to change its flags.`,
		Example: `  brokerkit brokers retire 2
  brokerkit brokers retire 2 --throttle 200MiB
  brokerkit brokers retire 2 --cancel`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := addBalanceFlags(cmd, "keep the broker after all, if it is still retiring")
	acceptLoss := cmd.Flags().Bool("accept-loss", false, "give up the records that only this broker has, if they cannot be copied")
	cmd.MarkFlagsMutuallyExclusive("cancel", "accept-loss")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		number, err := strconv.ParseUint(args[0], 10, 31)
		if err != nil {
			return cli.Usagef("%q is not a broker's id", args[0])
		}
		id := brokerkit.BrokerID(number)
		work := balanceWork{
			name:      fmt.Sprint("broker ", id),
			begin:     balancewire.Command{Action: balancewire.Retire, Broker: id, AcceptLoss: *acceptLoss},
			cancel:    balancewire.Command{Action: balancewire.CancelRetirement, Broker: id},
			done:      func(s controller.BalanceStatus) (bool, error) { return s.RetirementDone(id) },
			cancelled: "not retiring",
			finished:  "retired",
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			err := s.runBalanceWork(ctx, work, flags)
			if err == nil && !flags.cancel && leavesTwoVoters(s.voters(), id) {
				cli.Notef(cmd, "warning: two voters are left, so the store stops if either does: add a third with 'brokerkit store voters add'")
			}
			return err
		})
	}
	return cmd
}

// voters returns the store's voters, or none if they cannot be learned.
func (s *session) voters() []healthwire.Voter {
	ctx, cancel := context.WithTimeout(s.cmd.Context(), probeTimeout)
	defer cancel()
	resp, err := requestHealth(ctx, s.client)
	if err != nil {
		return nil
	}
	report, err := healthwire.Get(resp)
	if err != nil || report == nil {
		return nil
	}
	return report.Voters
}

// leavesTwoVoters holds whether or not the retired broker's vote has gone yet.
func leavesTwoVoters(voters []healthwire.Voter, retired brokerkit.BrokerID) bool {
	left := map[brokerkit.BrokerID]bool{}
	for _, v := range voters {
		left[v.ID] = true
	}
	delete(left, retired)
	return len(left) == 2
}
