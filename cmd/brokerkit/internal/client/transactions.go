package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// openStates are those of a transaction whose markers have not all been written.
var openStates = []string{"Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence"}

func newTransactions(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "transactions", Short: "List, describe and abort transactions"}
	cmd.AddCommand(newTransactionsList(c), newTransactionsDescribe(c), newTransactionsHanging(c), newTransactionsAbort(c))
	return cmd
}

func newTransactionsList(c *connection) *cobra.Command {
	type listed struct {
		ID          string `json:"id"`
		State       string `json:"state"`
		ProducerID  int64  `json:"producer_id"`
		Coordinator int32  `json:"coordinator"`
	}
	cmd := &cobra.Command{
		Use: "list", Short: "List transactional ids", Args: cli.Args(0, 0), Example: "  brokerkit transactions list --open",
	}
	open := cmd.Flags().Bool("open", false, "list only those with a transaction that has not ended")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, _ []string) error {
		var states []string
		if *open {
			states = openStates
		}
		found, err := s.admin.ListTransactions(ctx, nil, states)
		if err != nil {
			return err
		}
		ids := []listed{}
		rows := [][]string{{"ID", "STATE", "PRODUCER-ID", "COORDINATOR"}}
		for _, t := range found.Sorted() {
			ids = append(ids, listed{t.TxnID, t.State, t.ProducerID, t.Coordinator})
			rows = append(rows, []string{t.TxnID, t.State, fmt.Sprint(t.ProducerID), fmt.Sprint(t.Coordinator)})
		}
		return cli.Print(s.cmd, ids, func(p *cli.Printer) { p.Table(rows) })
	})
	return cmd
}

func transactionalIDs(ctx context.Context, s *session) ([]string, error) {
	found, err := s.admin.ListTransactions(ctx, nil, nil)
	return found.TransactionalIDs(), err
}

// checkTransactionalIDs refuses an id that no producer can have.
func checkTransactionalIDs(ids []string) error {
	for _, id := range ids {
		switch {
		case id == "":
			return cli.Usagef("a transactional id cannot be empty")
		case len(id) > math.MaxInt16:
			return cli.Usagef("a transactional id of %d bytes is longer than the limit of %d", len(id), math.MaxInt16)
		}
	}
	return nil
}

type transactionDescription struct {
	ID            string `json:"id"`
	State         string `json:"state"`
	ProducerID    int64  `json:"producer_id"`
	ProducerEpoch int16  `json:"producer_epoch"`
	Coordinator   int32  `json:"coordinator"`
	TimeoutMillis int32  `json:"timeout_ms"`
	// Started is nil unless a transaction is open.
	Started    *time.Time             `json:"started"`
	Partitions []transactionPartition `json:"partitions"`
}

type transactionPartition struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
}

func newTransactionsDescribe(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "describe [ID...]", Short: "Show transactions' producers, ages and partitions", ValidArgsFunction: c.complete(transactionalIDs),
		Long:    "Show transactions' producers, ages and partitions. With no ID, it shows every transactional id.",
		Example: "  brokerkit transactions describe billing-1",
		Args:    func(_ *cobra.Command, ids []string) error { return checkTransactionalIDs(ids) },
		RunE: c.runE(func(ctx context.Context, s *session, ids []string) error {
			found, err := s.admin.DescribeTransactions(ctx, ids...)
			if err != nil {
				return err
			}
			var failed cli.Errors
			described := []transactionDescription{}
			for _, t := range found.Sorted() {
				if t.Err != nil {
					failed = append(failed, refusal("transactional id "+t.TxnID, t.Err, ""))
				} else {
					described = append(described, describeTransaction(t))
				}
			}
			return errors.Join(failed.Err(), cli.Print(s.cmd, described, func(p *cli.Printer) {
				if len(described) > 0 || len(failed) == 0 {
					printTransactions(p, described)
				}
			}))
		}),
	}
}

func describeTransaction(t kadm.DescribedTransaction) transactionDescription {
	d := transactionDescription{
		ID: t.TxnID, State: t.State, ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch,
		Coordinator: t.Coordinator, TimeoutMillis: t.TimeoutMillis, Partitions: []transactionPartition{},
	}
	if slices.Contains(openStates, t.State) {
		d.Started = new(time.UnixMilli(t.StartTimestamp).UTC())
	}
	for _, topic := range t.Topics.Sorted() {
		for _, n := range topic.Partitions {
			d.Partitions = append(d.Partitions, transactionPartition{topic.Topic, n})
		}
	}
	return d
}

func printTransactions(p *cli.Printer, described []transactionDescription) {
	rows := [][]string{{"ID", "STATE", "PRODUCER-ID", "EPOCH", "COORDINATOR", "TIMEOUT", "OPEN-FOR", "PARTITIONS"}}
	for _, t := range described {
		age := ""
		if t.Started != nil {
			age = formatAge(*t.Started)
		}
		var partitions []string
		for _, tp := range t.Partitions {
			partitions = append(partitions, partition(tp).String())
		}
		timeout := time.Duration(t.TimeoutMillis) * time.Millisecond
		rows = append(rows, []string{
			t.ID, t.State, fmt.Sprint(t.ProducerID), fmt.Sprint(t.ProducerEpoch), fmt.Sprint(t.Coordinator),
			timeout.String(), age, strings.Join(partitions, ","),
		})
	}
	p.Table(rows)
}

func formatAge(since time.Time) string { return max(time.Since(since), 0).Round(time.Second).String() }

func newTransactionsAbort(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "abort ID... | --hanging TOPIC[:PARTITION,...]...", Short: "Abort open transactions",
		Long: `Abort the open transaction of each transactional id. Its producer can no longer commit it.

With --hanging, abort those that "brokerkit transactions hanging" finds in the given partitions.`,
		Example: `  brokerkit transactions abort billing-1
  brokerkit transactions abort --hanging orders:3`,
		Args: cli.Args(1, -1),
	}
	hanging := cmd.Flags().Bool("hanging", false, "take partitions, and abort the transactions in them that no coordinator will end")
	minIdle := addMinIdleFlag(cmd)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if *hanging {
			return c.complete(topicNames)(cmd, args, prefix)
		}
		return c.complete(transactionalIDs)(cmd, args, prefix)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*hanging {
			if cmd.Flags().Changed("min-idle") {
				return cli.Usagef("--min-idle needs --hanging")
			}
			if err := checkTransactionalIDs(args); err != nil {
				return err
			}
			return c.run(cmd, func(ctx context.Context, s *session) error { return s.abortTransactions(ctx, args) })
		}
		sel, err := parseSelection(args)
		if err := cmp.Or(err, checkMinIdle(*minIdle)); err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context, s *session) error { return s.abortHanging(ctx, sel, *minIdle) })
	}
	return cmd
}

func (s *session) abortTransactions(ctx context.Context, ids []string) error {
	found, err := s.admin.DescribeTransactions(ctx, ids...)
	if err != nil {
		return err
	}
	// An EndTxn before version 5 keeps the epoch, and the producer could then commit the rest of its work.
	var raisesEpoch kversion.Versions
	raisesEpoch.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 5)
	client, err := s.newClient(kgo.MinVersions(&raisesEpoch))
	if err != nil {
		return err
	}
	defer client.Close()
	var o outcomes
	for _, t := range found.Sorted() {
		o.add(t.TxnID, "aborted", refusal("transactional id "+t.TxnID, abortTransaction(ctx, client, t), ""))
	}
	return o.print(s.cmd)
}

// abortTransaction ends a transaction in its producer's name.
func abortTransaction(ctx context.Context, client *kgo.Client, t kadm.DescribedTransaction) error {
	switch {
	case t.Err != nil:
		return t.Err
	case t.State == "PrepareCommit":
		return errors.New("its transaction has been committed, and ends once all its partitions have leaders")
	case !slices.Contains(openStates, t.State):
		return fmt.Errorf("it has no open transaction: its state is %s", t.State)
	case t.State != "Ongoing":
		return nil // it is being aborted already
	}
	req := kmsg.EndTxnRequest{TransactionalID: t.TxnID, ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	err = kerr.ErrorForCode(resp.ErrorCode)
	if errors.Is(err, kerr.InvalidTxnState) || errors.Is(err, kerr.ProducerFenced) {
		return errors.New("its transaction ended before it could be aborted")
	}
	return err
}
