package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/record"
)

var inputFormats = []string{"lines", "exact", "json", "whole"}

func newProduce(c *connection) *cobra.Command {
	var f produceFlags
	cmd := &cobra.Command{
		Use: "produce TOPIC[:PARTITION] [FILE...]", Short: "Write records from files or standard input",
		Long: `Write records, and succeed once all are acknowledged by every in-sync replica.

FORMAT is one of:
  lines  A record from each line of text that is not blank. A byte-order mark and CRs are dropped.
  exact  A record from each line. Only \n ends one, and every other byte is kept.
  json   A record from each line, written as consume --json prints it.
  whole  A record from each file.`,
		Example: `  echo placed | brokerkit produce orders
  brokerkit produce orders orders.tsv --key-separator '\t' --header source=import
  brokerkit consume orders --json | brokerkit produce copy --format json`,
		Args: cli.Args(1, -1),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return c.complete(topicNames)(cmd, args, prefix)
		},
	}
	cmd.Flags().StringVar(&f.format, "format", "lines", "the input's `FORMAT`")
	cmd.Flags().StringVarP(&f.keySeparator, "key-separator", "k", "", "take what comes before this `TEXT` in a line as the key")
	cmd.Flags().StringArrayVarP(&f.headers, "header", "H", nil, "add a header to each record, as `KEY=VALUE`; may be repeated")
	cmd.Flags().StringVar(&f.compression, "compression", "none", "the `CODEC`: none, gzip, snappy, lz4 or zstd")
	_ = cmd.RegisterFlagCompletionFunc("format", cobra.FixedCompletions(inputFormats, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := f.check(args[0], args[1:])
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		return c.run(cmd, p.run)
	}
	return cmd
}

type produceFlags struct {
	format, keySeparator, compression string
	headers                           []string
}

func (f *produceFlags) check(target string, files []string) (*producer, error) {
	sel, err := parseSelection([]string{target})
	if err != nil {
		return nil, err
	}
	p := &producer{topic: sel.topics()[0], partition: anyPartition, files: files, format: inputFormat{f.format, separator(f.keySeparator)}}
	codec, known := map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}[f.compression]
	switch partitions := sel[p.topic]; {
	case !known:
		return nil, fmt.Errorf("--compression is %q, and must be none, gzip, snappy, lz4 or zstd", f.compression)
	case !slices.Contains(inputFormats, f.format):
		return nil, fmt.Errorf("--format is %q, and must be lines, exact, json or whole", f.format)
	case f.keySeparator != "" && (f.format == "json" || f.format == "whole"):
		return nil, fmt.Errorf("--key-separator cannot go with --format %s", f.format)
	case len(partitions) > 1:
		return nil, fmt.Errorf("%q names more than one partition", target)
	case len(partitions) == 1:
		p.partition = partitions[0]
	}
	for _, path := range files { // so that a mistyped name sends nothing
		if info, err := os.Stat(path); path != "-" && err != nil {
			return nil, err
		} else if path != "-" && info.IsDir() {
			return nil, fmt.Errorf("%s is a directory", path)
		}
	}
	p.codec = codec
	return p, cmp.Or(topicname.Check(p.topic), parsePairs("header", f.headers, func(key, value string) {
		p.headers = append(p.headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}))
}

type producer struct {
	*session
	topic     string
	partition int32
	files     []string
	format    inputFormat
	headers   []kgo.RecordHeader
	codec     kgo.CompressionCodec

	partitions int32
	// available lists the partitions that have a leader. Records with no key stick to each of them in
	// turn, for a fixed number of bytes, which keylessBytes counts.
	available    []int32
	keylessBytes int

	sent, acknowledged atomic.Int64
}

func (p *producer) run(ctx context.Context, s *session) error {
	p.session = s
	if err := p.findPartitions(ctx); err != nil {
		return err
	}
	writer, err := p.newClient(kgo.DefaultProduceTopic(p.topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(p.codec), kgo.ProducerBatchMaxBytes(p.batchLimit(ctx)), kgo.MaxBufferedBytes(maxRecordBytes))
	if err != nil {
		return err
	}
	defer writer.Close()

	ctx, stop := context.WithCancelCause(s.cmd.Context())
	defer stop(nil)
	finished := make(chan error, 1)
	// On an interrupt this goroutine is left behind, since a read of the input cannot be stopped.
	go func() {
		err := p.sendAll(ctx, writer, stop)
		finished <- cmp.Or(writer.Flush(ctx), err)
	}()
	if err := p.await(ctx, finished); err != nil {
		if errors.Is(err, context.Canceled) || s.cmd.Context().Err() != nil {
			err = errors.New("interrupted")
		}
		if errors.Is(err, kerr.PolicyViolation) {
			err = cmp.Or(p.askLeaders(s.cmd.Context(), kerr.PolicyViolation), err)
		}
		if p.sent.Load() == 0 {
			return fmt.Errorf("%w; nothing was sent", err)
		}
		return fmt.Errorf("%w; %d of %s sent had been acknowledged", err, p.acknowledged.Load(), cli.Count(p.sent.Load(), "record"))
	}
	result := struct {
		Topic   string `json:"topic"`
		Records int64  `json:"records"`
	}{p.topic, p.acknowledged.Load()}
	return cli.Print(s.cmd, result, func(out *cli.Printer) { out.Linef("%s: produced %s", p.topic, cli.Count(result.Records, "record")) })
}

// await waits for the result on finished. It gives up once records have been waiting for --timeout with
// none acknowledged.
func (p *producer) await(ctx context.Context, finished <-chan error) error {
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for seen, since := int64(0), time.Now(); ; {
		select {
		case err := <-finished:
			return cmp.Or(context.Cause(ctx), err)
		case <-ctx.Done():
			return context.Cause(ctx)
		case now := <-tick.C:
			if acknowledged := p.acknowledged.Load(); acknowledged > seen || acknowledged == p.sent.Load() {
				seen = acknowledged
				since = now
			} else if now.Sub(since) > p.timeout {
				return p.explainStall(ctx)
			}
		}
	}
}

// findPartitions looks up the topic's partitions. That creates the topic, if the brokers create topics
// automatically.
func (p *producer) findPartitions(ctx context.Context) error {
	req := kmsg.NewPtrMetadataRequest()
	req.AllowAutoTopicCreation = true
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &p.topic}}
	for tries := 1; ; tries++ { // Kafka denies having a topic until it has created it
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			err = kerr.ErrorForCode(t.ErrorCode)
			p.partitions = int32(len(t.Partitions))
			for _, part := range t.Partitions {
				if part.Leader >= 0 {
					p.available = append(p.available, part.Partition)
				}
			}
		}
		if err == nil && len(p.available) > 0 {
			rand.Shuffle(len(p.available), func(i, j int) { p.available[i], p.available[j] = p.available[j], p.available[i] })
			return nil
		}
		err = cmp.Or[error](err, kerr.LeaderNotAvailable)
		if !kerr.IsRetriable(err) || tries == 5 {
			return refusal("topic "+p.topic, err, "")
		}
		if !syncx.Sleep(ctx, time.Duration(tries)*100*time.Millisecond) {
			return ctx.Err()
		}
	}
}

// batchLimit returns the topic's max.message.bytes, or Kafka's default if the user may not read the
// topic's settings.
func (p *producer) batchLimit(ctx context.Context) int32 {
	const least, usual = 512, 1_000_012
	configs, _ := p.topicSettings(ctx, p.topic)
	for _, config := range configs[p.topic] {
		if n, err := strconv.Atoi(config.MaybeValue()); config.Key == "max.message.bytes" && err == nil {
			return int32(min(max(n, least), maxRecordBytes))
		}
	}
	return usual
}

func (p *producer) sendAll(ctx context.Context, writer *kgo.Client, stop context.CancelCauseFunc) error {
	send := func(in input) error {
		if in.err == nil {
			in.err = p.assignPartition(in.record)
		}
		if in.err != nil {
			return fmt.Errorf("%s: %w", in.where, in.err)
		}
		p.sent.Add(1)
		writer.Produce(ctx, in.record, func(_ *kgo.Record, err error) {
			switch {
			case err == nil:
				p.acknowledged.Add(1)
			case errors.Is(err, kerr.MessageTooLarge):
				stop(refusal(in.where, err, "the record is larger than the topic's max.message.bytes"))
			default:
				stop(refusal(in.where, err, ""))
			}
		})
		return ctx.Err()
	}
	if len(p.files) == 0 {
		return p.sendFile("-", send)
	}
	for _, path := range p.files {
		if err := p.sendFile(path, send); err != nil {
			return err
		}
	}
	return nil
}

func (p *producer) sendFile(path string, send func(input) error) error {
	name := "standard input"
	r := p.cmd.InOrStdin()
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		defer f.Close()
		name, r = path, f
	}
	for in := range p.format.read(name, r) {
		if err := send(in); err != nil {
			return err
		}
	}
	return nil
}

// assignPartition gives a record its headers and its partition. A key goes where Kafka's Java client puts it.
func (p *producer) assignPartition(r *kgo.Record) error {
	const stickyBytes = 64 << 10
	r.Headers = append(r.Headers, p.headers...)
	switch {
	case p.partition != anyPartition:
		r.Partition = p.partition
	case r.Partition != anyPartition:
	case r.Key != nil:
		r.Partition = record.Partition(r.Key, p.partitions)
	default:
		r.Partition = p.available[p.keylessBytes/stickyBytes%len(p.available)]
		p.keylessBytes += len(r.Value) + 1
	}
	if r.Partition >= p.partitions {
		return noSuchPartition(p.topic, r.Partition, int(p.partitions))
	}
	return nil
}
