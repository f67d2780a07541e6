package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// idleTime is how long a poll waits for records. If none come before the end is reached, the consumer
// looks for the reason.
const idleTime = 500 * time.Millisecond

type consumeFlags struct {
	from, group, keySeparator string
	follow, raw, uncommitted  bool
	count                     int64
}

func newConsume(c *connection) *cobra.Command {
	var f consumeFlags
	cmd := &cobra.Command{
		Use: "consume TOPIC[:PARTITION,...]...", Short: "Print a topic's records",
		Long: `Print each record's value and a newline, up to what is now the end of each partition.

A pipe or a file gets the exact bytes. On a terminal, control characters are shown as escapes.
Aborted transactions are skipped, and a partition ends at its first open one.

POSITION is ` + offsetSpecSyntax + `.
With -N it prints the last N records of each partition, whatever gaps their offsets have.`,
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
	cmd.Flags().BoolVar(&f.uncommitted, "uncommitted", false, "also print the records of transactions that are open or were aborted")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		spec, err := parseOffsetSpec("from", f.from)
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
			err := (&consumer{session: s, consumeFlags: f, out: out}).run(ctx, sel, spec)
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

// A consumer runs the consume command. Without --follow it must stop at what was the end of each partition
// when it began, so it tracks each partition's unread range until none is left. franz-go delivers only
// records, so two other cases need a direct Fetch: offsets that have no record (skipAhead), and damaged
// records (findDamage).
type consumer struct {
	*session
	consumeFlags
	out     *cli.Printer
	fetcher *kgo.Client
	// unread holds the partitions whose end has not been reached. It is not used with follow.
	unread  map[partition]offsetRange
	printed int64
	// unknownEnd is the error to finish with, if a partition may have committed records beyond its range
	// in unread.
	unknownEnd error
	// next holds the offset to read next in each partition, with follow too.
	next map[partition]int64
	// checked is next as it was at checkedAt, when findDamage last looked.
	checked   map[partition]int64
	checkedAt time.Time
	// assignment is used only with a group.
	assignment assignment
}

func (c *consumer) run(ctx context.Context, sel selection, spec offsetSpec) (err error) {
	if c.unread, err = c.awaitRanges(ctx, sel, spec); err != nil {
		return err
	}
	stable := c.lastStableOffsets(ctx, sel, spec)
	var committed map[partition]int64
	if c.group != "" {
		if committed, err = c.committedOffsets(ctx, c.group); err != nil {
			return err
		}
		for tp, rng := range c.unread {
			if at, ok := committed[tp]; ok {
				if at > rng.end { // records were lost, and the client starts again
					at = rng.start
				}
				c.unread[tp] = offsetRange{rng.start, max(at, rng.start), rng.end}
			}
		}
	}
	c.endAt(stable)
	if spec.countsRecords() {
		if err := c.startAtLast(spec.n, committed); err != nil {
			return err
		}
	}
	opts := c.fetchOptions(sel, spec)
	c.next = map[partition]int64{}
	for tp, rng := range c.unread {
		c.advanceTo(tp, rng.at)
	}
	if c.done() {
		return c.finalError()
	}
	if c.fetcher, err = c.newClient(opts...); err != nil {
		return err
	}
	defer c.fetcher.CloseAllowingRebalance()
	err = c.poll()
	if c.follow && c.count == 0 && errors.Is(err, context.Canceled) {
		return nil // an interrupt is the normal end of --follow without --count
	}
	return cmp.Or(err, c.finalError())
}

func (c *consumer) fetchOptions(sel selection, spec offsetSpec) []kgo.Opt {
	opts := []kgo.Opt{kgo.FetchMaxWait(idleTime), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()), kgo.FetchIsolationLevel(c.isolation())}
	if c.group == "" {
		from := map[string]map[int32]kgo.Offset{}
		for tp, rng := range c.unread {
			if from[tp.Topic] == nil {
				from[tp.Topic] = map[int32]kgo.Offset{}
			}
			from[tp.Topic][tp.Partition] = kgo.NewOffset().At(rng.at)
		}
		return append(opts, kgo.ConsumePartitions(from))
	}
	start := map[offsetSpecKind]kgo.Offset{
		atStart: kgo.NewOffset().AtStart(), atOffset: kgo.NewOffset().At(spec.n),
		beforeEnd: kgo.NewOffset().AtEnd().Relative(-spec.n), atTime: kgo.NewOffset().AfterMilli(spec.n),
	}[spec.kind]
	if spec.countsRecords() {
		opts = append(opts, startUncommittedAt(maps.Clone(c.unread)))
	}
	opts = append(opts, c.assignment.options()...)
	return append(opts, kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(sel.topics()...), kgo.ConsumeStartOffset(start),
		kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.KeepControlRecords(),
		kgo.Balancers(kgo.RangeBalancer(), kgo.CooperativeStickyBalancer(), kgo.StickyBalancer(), kgo.RoundRobinBalancer()))
}

func (c *consumer) done() bool {
	return c.count > 0 && c.printed == c.count || !c.follow && len(c.unread) == 0
}

// advanceTo records that a partition has been read up to an offset, and reports whether its unread range
// shrank.
func (c *consumer) advanceTo(tp partition, offset int64) bool {
	c.next[tp] = max(c.next[tp], offset)
	rng, ok := c.unread[tp]
	switch {
	case !ok:
		return false
	case offset >= rng.end:
		delete(c.unread, tp)
		return true
	}
	c.unread[tp] = offsetRange{rng.start, max(rng.at, offset), rng.end}
	return offset > rng.at
}

// poll prints records until the consumer is done. Without --follow, it fails after --timeout with no
// progress.
func (c *consumer) poll() error {
	for deadline := time.Now().Add(c.timeout); !c.done(); {
		ctx, cancel := context.WithTimeout(c.cmd.Context(), idleTime)
		fetches := c.fetcher.PollFetches(ctx)
		cancel()
		moved, err := c.printAndCommit(fetches)
		c.fetcher.AllowRebalance()
		err = cmp.Or(err, c.cmd.Context().Err(), c.firstFatalError(fetches))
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
			return errors.Join(fmt.Errorf("%v is not read to its end: %w", sortedPartitions(c.unread)[0], errStalled), err)
		}
	}
	return nil
}

// printAndCommit prints records, and only then commits them. It also commits the transaction markers that
// follow, or a group that has read everything would still show a lag.
func (c *consumer) printAndCommit(fetches kgo.Fetches) (moved bool, err error) {
	var read []*kgo.Record
	hasUnprinted := map[partition]bool{}
	for r := range fetches.RecordsAll() {
		tp := partition{Topic: r.Topic, Partition: r.Partition}
		rng, unread := c.unread[tp]
		wanted := c.follow || unread && r.Offset < rng.end
		switch {
		case wanted && r.Attrs.IsControl() && !hasUnprinted[tp]:
			read = append(read, r)
		case wanted && !c.done():
			c.print(r)
			read = append(read, r)
			c.printed++
		default:
			hasUnprinted[tp] = true
		}
		moved = c.advanceTo(tp, r.Offset+1) || moved
	}
	if err := c.out.Flush(); err != nil || c.group == "" || len(read) == 0 {
		return moved, err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.cmd.Context()), c.timeout)
	defer cancel()
	return moved, refusal("committing to group "+c.group, c.fetcher.CommitRecords(ctx, read...), "")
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

// firstFatalError returns the first error that franz-go will not recover from. It notes lost data and
// group errors that it will recover from on standard error.
func (c *consumer) firstFatalError(fetches kgo.Fetches) error {
	for _, e := range fetches.Errors() {
		_, lost := errors.AsType[*kgo.ErrDataLoss](e.Err)
		_, inGroup := errors.AsType[*kgo.ErrGroupSession](e.Err)
		switch {
		case errors.Is(e.Err, context.DeadlineExceeded):
		case inGroup && (isDenial(e.Err) || errors.Is(e.Err, kerr.InconsistentGroupProtocol) || errors.Is(e.Err, kerr.GroupMaxSizeReached)):
			return refusal("group "+c.group, e.Err, "")
		case failsChecksum(e.Err):
			tp := partition{Topic: e.Topic, Partition: e.Partition}
			return checksumError(tp, c.next[tp])
		case lost || inGroup:
			cli.Notef(c.cmd, "Carrying on after this: %v", e.Err)
		default:
			return refusal(fmt.Sprintf("partition %s-%d", e.Topic, e.Partition), e.Err, "")
		}
	}
	return nil
}
