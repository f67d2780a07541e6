package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// idleTime is how long a consumer that is short of the end waits before it asks why.
const idleTime = 500 * time.Millisecond

type consumeFlags struct {
	from, group, keySeparator string
	follow, raw               bool
	count                     int64
}

func newConsume(c *connection) *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use: "consume TOPIC[:PARTITION,...]...", Short: "Print a topic's records",
		Long: `Print each record's value and a newline, up to what is now the end of each partition.

A pipe or a file gets the exact bytes. On a terminal, control characters are shown as escapes.

POSITION is ` + positionSyntax + ".",
		Example: `  brokerkit consume orders
  brokerkit consume orders:0 --from -10 --key-separator '\t'
  brokerkit consume orders --group billing --follow --json`,
		Args: cli.Args(1, -1), ValidArgsFunction: c.complete(topicNames),
	}
	cmd.Flags().StringVar(&f.from, "from", "earliest", "the `POSITION` to start at, unless the group has an offset")
	cmd.Flags().BoolVarP(&f.follow, "follow", "f", false, "wait for more records, until interrupted")
	cmd.Flags().Int64VarP(&f.count, "count", "n", 0, "stop after `N` records")
	cmd.Flags().StringVarP(&f.group, "group", "g", "", "join the `GROUP`, and commit each record once it is written out")
	cmd.Flags().StringVarP(&f.keySeparator, "key-separator", "k", "", "print each key, and this `TEXT`, before the value")
	cmd.Flags().BoolVar(&f.raw, "raw", false, "put no newline after a value")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pos, err := parsePosition("from", f.from)
		if err != nil {
			return err
		}
		sel, err := parseSelection(args)
		out := cli.NewPrinter(cmd)
		switch {
		case err != nil:
			return err
		case cmd.Flags().Changed("count") && f.count < 1:
			return cli.Usagef("--count is %d, and must be at least 1", f.count)
		case f.group != "" && !sel.wholeTopics():
			return cli.Usagef("a group chooses its members' partitions, so with --group name whole topics")
		case out.WantsJSON && (f.raw || f.keySeparator != ""):
			return cli.Usagef("--json cannot go with --raw or --key-separator")
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			err := (&consumer{session: s, consumeFlags: f, out: out}).run(ctx, sel, pos)
			if errors.Is(err, kerr.CorruptMessage) {
				return cli.WithCode(cli.Damaged, err)
			}
			return err
		})
	}
	return cmd
}

// separator lets a tab be typed as \t.
func separator(flag string) string {
	if flag == `\t` {
		return "\t"
	}
	return flag
}

type consumer struct {
	*session
	consumeFlags
	out     *cli.Printer
	fetcher *kgo.Client
	// unread holds the partitions whose end has not been reached. It is not used with follow.
	unread  map[partition]span
	printed int64
	// unknownEnd is set if a partition may reach further than unread says.
	unknownEnd error
	// next holds the offset to read next in each partition, with follow too.
	next map[partition]int64
	// checked is next as it was at checkedAt, when findDamage last looked.
	checked   map[partition]int64
	checkedAt time.Time
}

func (c *consumer) run(ctx context.Context, sel selection, pos position) (err error) {
	if c.unread, err = c.awaitSpans(ctx, sel, pos); err != nil {
		return err
	}
	opts := c.fetchOptions(sel, pos)
	if c.group != "" {
		committed, err := c.committed(ctx, c.group)
		if err != nil {
			return err
		}
		for tp, sp := range c.unread {
			if at, ok := committed[tp]; ok {
				if at > sp.end { // records were lost, and the client starts again
					at = sp.start
				}
				c.unread[tp] = span{sp.start, max(at, sp.start), sp.end}
			}
		}
	}
	c.next = map[partition]int64{}
	for tp, sp := range c.unread {
		c.reach(tp, sp.at)
	}
	if c.done() {
		return c.outcome()
	}
	if c.fetcher, err = c.newClient(opts...); err != nil {
		return err
	}
	defer c.fetcher.CloseAllowingRebalance()
	err = c.poll()
	if c.follow && c.count == 0 && errors.Is(err, context.Canceled) {
		return nil // there is no other way for it to end
	}
	return cmp.Or(err, c.outcome())
}

func (c *consumer) fetchOptions(sel selection, pos position) []kgo.Opt {
	opts := []kgo.Opt{kgo.FetchMaxWait(idleTime), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())}
	if c.group == "" {
		from := map[string]map[int32]kgo.Offset{}
		for tp, sp := range c.unread {
			if from[tp.Topic] == nil {
				from[tp.Topic] = map[int32]kgo.Offset{}
			}
			from[tp.Topic][tp.Partition] = kgo.NewOffset().At(sp.at)
		}
		return append(opts, kgo.ConsumePartitions(from))
	}
	start := map[positionKind]kgo.Offset{
		atStart: kgo.NewOffset().AtStart(), atOffset: kgo.NewOffset().At(pos.n),
		beforeEnd: kgo.NewOffset().AtEnd().Relative(-pos.n), atTime: kgo.NewOffset().AfterMilli(pos.n),
	}[pos.kind]
	return append(opts, kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(sel.topics()...), kgo.ConsumeStartOffset(start),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.Balancers(kgo.RangeBalancer(), kgo.CooperativeStickyBalancer(), kgo.StickyBalancer(), kgo.RoundRobinBalancer()))
}

func (c *consumer) done() bool {
	return c.count > 0 && c.printed == c.count || !c.follow && len(c.unread) == 0
}

// reach notes that a partition has been read up to an offset, and reports whether that is news.
func (c *consumer) reach(tp partition, offset int64) bool {
	c.next[tp] = max(c.next[tp], offset)
	sp, ok := c.unread[tp]
	switch {
	case !ok:
		return false
	case offset >= sp.end:
		delete(c.unread, tp)
		return true
	}
	c.unread[tp] = span{sp.start, max(sp.at, offset), sp.end}
	return offset > sp.at
}

func (c *consumer) poll() error {
	for deadline := time.Now().Add(c.timeout); !c.done(); {
		ctx, cancel := context.WithTimeout(c.cmd.Context(), idleTime)
		fetches := c.fetcher.PollFetches(ctx)
		cancel()
		moved, err := c.deliver(fetches)
		c.fetcher.AllowRebalance()
		err = cmp.Or(err, c.cmd.Context().Err(), c.fatal(fetches))
		if err != nil {
			return err
		}
		if !moved && !c.follow {
			moved, err = c.skipAhead(deadline)
		} else if c.follow {
			err = c.findDamage()
		}
		if errors.Is(err, kerr.CorruptMessage) {
			return err
		}
		if moved {
			deadline = time.Now().Add(c.timeout)
		} else if !c.follow && time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("%v is not read to its end: %w", sorted(c.unread)[0], errStalled), err)
		}
	}
	return nil
}

// deliver prints records, and only then commits them.
func (c *consumer) deliver(fetches kgo.Fetches) (moved bool, err error) {
	var printed []*kgo.Record
	for r := range fetches.RecordsAll() {
		tp := partition{Topic: r.Topic, Partition: r.Partition}
		if sp, unread := c.unread[tp]; !c.done() && (c.follow || unread && r.Offset < sp.end) {
			c.print(r)
			printed = append(printed, r)
			c.printed = c.printed + 1
		}
		moved = c.reach(tp, r.Offset+1) || moved
	}
	if err := c.out.Flush(); err != nil || c.group == "" || len(printed) == 0 {
		return moved, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.cmd.Context()), c.timeout)
	defer cancel()
	return moved, refusal("committing to group "+c.group, c.fetcher.CommitRecords(ctx, printed...), "")
}

func (c *consumer) print(r *kgo.Record) {
	if c.out.WantsJSON {
		rec := cli.Record{Topic: r.Topic, Partition: &r.Partition, Offset: r.Offset, Timestamp: consumedTimestamp(r.Timestamp), Pair: cli.NewPair(r.Key, r.Value)}
		for _, h := range r.Headers {
			rec.Headers = append(rec.Headers, cli.NewPair([]byte(h.Key), h.Value))
		}
		c.out.JSON(rec)
		return
	}
	if c.keySeparator != "" {
		c.out.Data(r.Key)
		c.out.Literal(separator(c.keySeparator))
	}
	c.out.Data(r.Value)
	if !c.raw {
		c.out.Literal("\n")
	}
}

// fatal returns the first error that the client will not get past, and reports the others.
func (c *consumer) fatal(fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, lost := errors.AsType[*kgo.ErrDataLoss](e.Err)
		_, inGroup := errors.AsType[*kgo.ErrGroupSession](e.Err)
		switch {
		case errors.Is(e.Err, context.DeadlineExceeded):
		case inGroup && (isDenial(e.Err) || errors.Is(e.Err, kerr.InconsistentGroupProtocol) || errors.Is(e.Err, kerr.GroupMaxSizeReached)):
			return refusal("group "+c.group, e.Err, "")
		case failsChecksum(e.Err):
			tp := partition{Topic: e.Topic, Partition: e.Partition}
			return sentDamaged(tp, c.next[tp])
		case lost || inGroup:
			cli.Notef(c.cmd, "Carrying on after this: %v", e.Err)
		default:
			return refusal(fmt.Sprintf("partition %s-%d", e.Topic, e.Partition), e.Err, "")
		}
	}
	return nil
}

// skipAhead passes offsets that no record will come for: other members of the group have
// read them, or compaction, a transaction or a repair has left them empty.
func (c *consumer) skipAhead(deadline time.Time) (moved bool, err error) {
	ctx, cancel := context.WithDeadline(c.cmd.Context(), deadline)
	defer cancel()
	if c.group != "" {
		committed, err := c.committed(ctx, c.group)
		if err != nil {
			return false, err
		}
		for tp, at := range committed {
			if at <= c.unread[tp].end || c.unread[tp].at > c.unread[tp].start {
				moved = c.reach(tp, at) || moved
			}
		}
	}
	for _, tp := range sorted(c.unread) {
		for sp, unread := c.unread[tp]; unread; sp, unread = c.unread[tp] {
			next, err := c.nextRecord(ctx, tp, sp.at)
			if err != nil {
				return moved, err
			}
			if !c.reach(tp, next) {
				break
			}
			moved = true
		}
	}
	return moved, nil
}

// nextRecord returns an offset, from the given one on, that no record comes before.
func (c *consumer) nextRecord(ctx context.Context, tp partition, from int64) (int64, error) {
	m, err := c.metadata(ctx, tp.Topic)
	if err != nil {
		return 0, err
	}
	req := kmsg.NewPtrFetchRequest()
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition = tp.Partition
	part.FetchOffset = from
	part.PartitionMaxBytes = 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, TopicID: m.Topics[tp.Topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(m.Topics[tp.Topic].Partitions[tp.Partition].Leader)))
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return from, err
	}
	answer := &resp.Topics[0].Partitions[0]
	if first, end, damaged := fetchtag.Decode(answer); damaged {
		state := "wait for a replica that may have a copy"
		if answer.ErrorCode == kerr.CorruptMessage.Code {
			state = fmt.Sprintf("no replica has a sound copy; --from %d reads on after them", end)
		}
		message := fmt.Sprintf("offsets %d to %d are damaged, and %s", first, end-1, state)
		return from, refusal("partition "+tp.String(), kerr.ErrorForCode(answer.ErrorCode), message)
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from}, answer, kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		return fetched.Records[0].Offset, nil
	}
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) { // retention has been quicker
		starts, err := c.admin.ListStartOffsets(ctx, tp.Topic)
		return starts[tp.Topic][tp.Partition].Offset, err
	}
	if failsChecksum(fetched.Err) {
		return from, sentDamaged(tp, next)
	}
	return next, fetched.Err
}
