package client

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Hanging transactions
//
// A transaction hangs when a partition has it open and no coordinator will send its marker, as after
// an unclean election. Readers of committed records then stop there for ever. To find them:
//
//  1. Ask the partitions for their open transactions.
//  2. Leave out those that a coordinator has open with that partition.
//  3. Ask the partitions again, and leave out those that have ended meanwhile.
//
// A coordinator hides the ids that the user may not describe, so step 2 can miss a live transaction,
// and aborting it in one partition would tear it. So by default a transaction must also have been
// idle for longer than a live one can be.

// defaultMinIdle is the default of transaction.max.timeout.ms.
const defaultMinIdle = 15 * time.Minute

func addMinIdleFlag(cmd *cobra.Command) *time.Duration {
	return cmd.Flags().Duration("min-idle", defaultMinIdle, "count a transaction as hanging only after this `TIME` without a write; lower it only if you may describe every transactional id")
}

func checkMinIdle(minIdle time.Duration) error {
	if minIdle < 0 {
		return cli.Usagef("--min-idle is %v, and cannot be negative", minIdle)
	}
	return nil
}

// A partitionTransaction is a transaction as one of its partitions knows it.
type partitionTransaction struct {
	Topic         string    `json:"topic"`
	Partition     int32     `json:"partition"`
	ProducerID    int64     `json:"producer_id"`
	ProducerEpoch int16     `json:"producer_epoch"`
	FirstOffset   int64     `json:"first_offset"`
	LastWrite     time.Time `json:"last_write"`

	coordinatorEpoch int32
}

func (t partitionTransaction) String() string {
	return fmt.Sprintf("%s at offset %d", partition{Topic: t.Topic, Partition: t.Partition}, t.FirstOffset)
}

// A liveTransaction is open in a partition, and known to the coordinator of its transactional id.
type liveTransaction struct {
	partitionTransaction
	id string
}

func newTransactionsHanging(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "hanging [TOPIC[:PARTITION,...]...]", Short: "Find the transactions that no coordinator will end",
		Long: `Find the transactions that are open in a partition, and that no coordinator will end. With no topic, it
looks in all of them. "brokerkit transactions abort --hanging" ends them.`,
		Example: "  brokerkit transactions hanging", ValidArgsFunction: c.complete(topicNames),
	}
	minIdle := addMinIdleFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sel, err := parseSelection(args)
		if err := cmp.Or(err, checkMinIdle(*minIdle)); err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			hanging, _, err := s.findHanging(ctx, sel, *minIdle)
			if err != nil {
				return err
			}
			rows := [][]string{{"TOPIC", "PARTITION", "PRODUCER-ID", "EPOCH", "FIRST-OFFSET", "IDLE-FOR"}}
			for _, t := range hanging {
				rows = append(rows, []string{
					t.Topic, fmt.Sprint(t.Partition), fmt.Sprint(t.ProducerID), fmt.Sprint(t.ProducerEpoch), fmt.Sprint(t.FirstOffset), formatAge(t.LastWrite),
				})
			}
			return cli.Print(s.cmd, orEmpty(hanging), func(p *cli.Printer) { p.Table(rows) })
		})
	}
	return cmd
}

func (s *session) abortHanging(ctx context.Context, sel selection, minIdle time.Duration) error {
	hanging, live, err := s.findHanging(ctx, sel, minIdle)
	if err != nil {
		return err
	}
	var o outcomes
	for _, t := range hanging {
		marker := kadm.TxnMarkers{ProducerID: t.ProducerID, ProducerEpoch: t.ProducerEpoch, CoordinatorEpoch: max(t.coordinatorEpoch, 0)}
		marker.Topics.Add(t.Topic, t.Partition)
		written, err := s.admin.WriteTxnMarkers(ctx, marker)
		if err == nil {
			err = written[t.ProducerID].Topics[t.Topic].Partitions[t.Partition].Err
		}
		o.add(t.String(), "aborted", refusal("the transaction in "+t.String(), err, ""))
	}
	if len(hanging) == 0 {
		cli.Notef(s.cmd, "No transaction was aborted, since none was found to hang.")
	}
	for _, t := range live {
		cli.Notef(s.cmd, `The transaction in %v does not hang: its id is %q, and "brokerkit transactions abort ID" ends it.`, t.partitionTransaction, t.id)
	}
	return o.print(s.cmd)
}

func (s *session) findHanging(ctx context.Context, sel selection, minIdle time.Duration) (hanging []partitionTransaction, live []liveTransaction, err error) {
	partitions, err := s.partitions(ctx, sel)
	if err != nil {
		return nil, nil, err
	}
	var all kadm.TopicsSet
	for tp := range partitions {
		all.Add(tp.Topic, tp.Partition)
	}
	suspects, err := s.openInPartitions(ctx, all)
	if err == nil {
		suspects, live, err = s.withoutCoordinated(ctx, suspects)
	}
	if err == nil {
		suspects, err = s.withoutEnded(ctx, suspects)
	}
	if err != nil {
		return nil, nil, err
	}
	found := len(suspects)
	suspects = slices.DeleteFunc(suspects, func(t partitionTransaction) bool { return minIdle > 0 && time.Since(t.LastWrite) < minIdle })
	if young := found - len(suspects); young > 0 {
		cli.Notef(s.cmd, "Left out: %s that no coordinator lists, idle for less than %v. See --min-idle.", cli.Count(young, "transaction"), minIdle)
	}
	return suspects, live, nil
}

// openInPartitions returns the transactions that the partitions have open, sorted.
func (s *session) openInPartitions(ctx context.Context, partitions kadm.TopicsSet) (open []partitionTransaction, err error) {
	if len(partitions) == 0 {
		return nil, nil // kadm would ask for every partition
	}
	described, err := s.admin.DescribeProducers(ctx, partitions)
	if err != nil {
		return nil, err
	}
	for _, p := range described.SortedPartitions() {
		if p.Err != nil {
			return nil, refusal("partition "+partition{Topic: p.Topic, Partition: p.Partition}.String(), p.Err, p.ErrMessage)
		}
		for _, producer := range p.ActiveProducers.Sorted() {
			if producer.CurrentTxnStartOffset >= 0 {
				open = append(open, partitionTransaction{
					Topic: p.Topic, Partition: p.Partition, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch,
					FirstOffset: producer.CurrentTxnStartOffset, LastWrite: time.UnixMilli(producer.LastTimestamp).UTC(),
					coordinatorEpoch: producer.CoordinatorEpoch,
				})
			}
		}
	}
	return open, nil
}

// withoutCoordinated sets apart the transactions for which a coordinator is to send a marker.
func (s *session) withoutCoordinated(ctx context.Context, suspects []partitionTransaction) (rest []partitionTransaction, live []liveTransaction, err error) {
	if len(suspects) == 0 {
		return nil, nil, nil
	}
	if err := s.checkCoordinators(ctx); err != nil {
		return nil, nil, err
	}
	listed, err := s.admin.ListTransactions(ctx, nil, openStates)
	if err != nil || len(listed) == 0 {
		return suspects, nil, err
	}
	described, err := s.admin.DescribeTransactions(ctx, listed.TransactionalIDs()...)
	if err != nil {
		return nil, nil, err
	}
	byProducer := map[int64]kadm.DescribedTransaction{}
	for _, t := range described {
		if t.Err != nil {
			return nil, nil, refusal("transactional id "+t.TxnID, t.Err, "")
		}
		byProducer[t.ProducerID] = t
	}
	for _, t := range suspects {
		if known := byProducer[t.ProducerID]; known.Topics.Lookup(t.Topic, t.Partition) {
			live = append(live, liveTransaction{t, known.TxnID})
		} else {
			rest = append(rest, t)
		}
	}
	return rest, live, nil
}

// checkCoordinators fails if some transactional ids have no coordinator. Nobody lists those, and one
// of their transactions may have been committed.
func (s *session) checkCoordinators(ctx context.Context) error {
	m, err := s.admin.Metadata(ctx)
	if err != nil {
		return err
	}
	for _, p := range m.Topics[topicname.Transactions].Partitions.Sorted() {
		if p.Leader < 0 {
			return fmt.Errorf("%s has no leader, so the transactions that it coordinates cannot be told from those that hang", partition{Topic: p.Topic, Partition: p.Partition})
		}
	}
	return nil
}

// withoutEnded leaves out the transactions that have ended or been written to since they were listed.
func (s *session) withoutEnded(ctx context.Context, suspects []partitionTransaction) ([]partitionTransaction, error) {
	var partitions kadm.TopicsSet
	before := map[partitionTransaction]bool{}
	for _, t := range suspects {
		partitions.Add(t.Topic, t.Partition)
		before[t] = true
	}
	now, err := s.openInPartitions(ctx, partitions)
	return slices.DeleteFunc(now, func(t partitionTransaction) bool { return !before[t] }), err
}
