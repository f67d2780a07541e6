package offline

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

const maxDecompressed = 1 << 30

// A dumper reads segments as plain files, so that it shows what a log would refuse to open.
type dumper struct {
	cmd      *cobra.Command
	out      *cli.Printer
	from, to int64
	batches  bool
	errs     cli.Errors
}

func newDump() *cobra.Command {
	var d dumper
	cmd := &cobra.Command{
		Use: "dump PATH", Short: "Print the records or the batches of a log; it changes nothing", Args: cli.Args(1, 1),
		Long: `Print what a log's files hold. PATH is a log's directory, or one .log file.
It reports a damaged batch, and goes on if it can tell where the next begins.`,
		Example: `  brokerkit log dump data/orders-0 --from 100 --to 109
  brokerkit log dump data/orders-0/00000000000000000000.log --batches`,
	}
	cmd.Flags().Int64Var(&d.from, "from", 0, "the first `OFFSET` to print")
	cmd.Flags().Int64Var(&d.to, "to", -1, "the last `OFFSET` to print; -1 for no limit")
	cmd.Flags().BoolVar(&d.batches, "batches", false, "print each batch's header in place of its records")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		d.cmd = cmd
		d.out = cli.NewPrinter(cmd)
		if d.to < 0 {
			d.to = math.MaxInt64
		}
		if err := checkFormat(args[0]); err != nil {
			return err
		}
		segments, err := findSegments(args[0])
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		for i, path := range segments {
			if i+1 < len(segments) && baseOffset(segments[i+1]) <= d.from || baseOffset(path) > d.to {
				continue
			}
			if err := d.dumpSegment(path); err != nil {
				d.errs = append(d.errs, err)
				break
			}
		}
		if err := checkComplete(segments); err != nil {
			d.errs = append(d.errs, err)
		}
		return errors.Join(d.errs.Err(), d.out.Flush())
	}
	return cmd
}

func findSegments(path string) ([]string, error) {
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.IsDir() {
		if !strings.Contains(filepath.Base(path), ".log") {
			return nil, fmt.Errorf("%s is not a .log file", path)
		}
		return []string{path}, nil
	}
	segments, _, isLog, err := listDir(path)
	if err == nil && !isLog {
		err = fmt.Errorf("%s is not a log's directory, such as %s", path, filepath.Join(path, "TOPIC-0"))
	}
	return segments, err
}

// baseOffset is zero for a file that has been given another name.
func baseOffset(path string) int64 {
	base, _ := strconv.ParseInt(strings.TrimSuffix(filepath.Base(path), ".log"), 10, 64)
	return base
}

func (d *dumper) dumpSegment(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	r := bufio.NewReaderSize(io.LimitReader(f, info.Size()), 64<<10)
	var batch record.Batch
	for position := int64(0); position < info.Size(); position += int64(len(batch)) {
		header, err := r.Peek(record.HeaderSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		size, err := record.CheckHeader(header)
		if err == nil && int64(size) > info.Size()-position {
			err = record.ErrIncomplete
		}
		if err != nil {
			d.report(path, position, fmt.Errorf("%w; the last %d bytes of the file are not shown", err, info.Size()-position))
			return nil
		}
		batch = slices.Grow(batch[:0], size)[:size]
		if _, err := io.ReadFull(r, batch); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if batch.LastOffset() >= d.from && batch.BaseOffset() <= d.to {
			d.report(path, position, d.dumpBatch(path, position, batch))
		}
		if err := d.cmd.Context().Err(); err != nil {
			return err
		}
	}
	return nil
}

func (d *dumper) report(path string, position int64, err error) {
	switch {
	case err == nil:
	case errors.Is(err, record.ErrTooLarge):
		d.errs = append(d.errs, fmt.Errorf("%s at byte %d: %w", path, position, err))
	case isTornTail(path):
		cli.Notef(d.cmd, "%s ends in an unfinished write at byte %d, which is not damage.", path, position)
	default:
		d.errs = append(d.errs, cli.WithCode(cli.Damaged, fmt.Errorf("%s at byte %d: %w", path, position, err)))
	}
}

// isTornTail reports whether bad bytes in a segment are only an unfinished write at the end of the log. It
// opens the log, which knows how far it had been synced. If the log finds its last segment sound, the bad
// bytes lie past its end, or a writer has since completed them.
func isTornTail(path string) bool {
	segments, _, _, _ := listDir(filepath.Dir(path))
	if len(segments) == 0 || segments[len(segments)-1] != filepath.Clean(path) {
		return false
	}
	l, err := log.Open(filepath.Dir(path), log.Options{ReadOnly: true})
	if err != nil {
		return false
	}
	defer l.Close()
	return l.Verify(max(l.StartOffset(), baseOffset(path)), l.EndOffset()) == nil
}

type batchHeader struct {
	File          string `json:"file"`
	Position      int64  `json:"position"`
	Size          int    `json:"size"`
	BaseOffset    int64  `json:"base_offset"`
	LastOffset    int64  `json:"last_offset"`
	Count         int32  `json:"count"`
	MaxTimestamp  int64  `json:"max_timestamp"`
	Codec         string `json:"codec"`
	LeaderEpoch   int32  `json:"leader_epoch"`
	ProducerID    int64  `json:"producer_id"`
	ProducerEpoch int16  `json:"producer_epoch"`
	BaseSequence  int32  `json:"base_sequence"`
	Control       bool   `json:"control"`
	// Transaction is "records", "commit" or "abort" for a batch that is part of one.
	Transaction string `json:"transaction,omitempty"`
}

func partInTransaction(b record.Batch) string {
	switch m, isMarker := b.Marker(); {
	case isMarker && m.Commit:
		return "commit"
	case isMarker:
		return "abort"
	case b.Transactional() && !b.Control():
		return "records"
	}
	return ""
}

func (d *dumper) dumpBatch(path string, position int64, b record.Batch) error {
	if err := b.CheckCRC(); err != nil {
		return err
	}
	if !d.batches {
		return d.dumpRecords(b)
	}
	h := batchHeader{
		filepath.Base(path), position, b.Size(), b.BaseOffset(), b.LastOffset(), b.Count(), b.MaxTimestamp(),
		b.Codec().String(), b.LeaderEpoch(), b.ProducerID(), b.ProducerEpoch(), b.BaseSequence(), b.Control(), partInTransaction(b),
	}
	if d.out.WantsJSON {
		d.out.JSON(h)
		return nil
	}
	var transaction string
	if h.Transaction != "" {
		transaction = "  transaction: " + h.Transaction
	}
	d.out.Linef("offsets: %d-%d  count: %d  file: %s  position: %d  size: %d  codec: %s  time: %s  leader epoch: %d  producer: %d  producer epoch: %d  sequence: %d  control: %t%s",
		h.BaseOffset, h.LastOffset, h.Count, h.File, h.Position, h.Size, h.Codec, timeText(h.MaxTimestamp), h.LeaderEpoch, h.ProducerID, h.ProducerEpoch, h.BaseSequence, h.Control, transaction)
	return nil
}

func (d *dumper) dumpRecords(b record.Batch) error {
	if b.Control() {
		return nil
	}
	for r, err := range b.Records(maxDecompressed) {
		switch {
		case err != nil:
			return err
		case r.Offset < d.from || r.Offset > d.to:
		case d.out.WantsJSON:
			rec := cli.Record{Offset: r.Offset, Timestamp: record.Timestamp(r.Time), Pair: cli.NewPair(r.Key, r.Value)}
			for _, h := range r.Headers {
				rec.Headers = append(rec.Headers, cli.NewPair([]byte(h.Key), h.Value))
			}
			d.out.JSON(rec)
		default:
			var headers strings.Builder
			for _, h := range r.Headers {
				fmt.Fprintf(&headers, "  header: %q=%s", h.Key, quoted(h.Value))
			}
			d.out.Linef("offset: %d  time: %s  key: %s  value: %s%s", r.Offset, timeText(record.Timestamp(r.Time)), quoted(r.Key), quoted(r.Value), headers.String())
		}
	}
	return nil
}

func quoted(data []byte) string {
	if data == nil {
		return "null"
	}
	return strconv.Quote(string(data))
}

func timeText(timestamp int64) string {
	if timestamp == record.NoTimestamp {
		return "none"
	}
	return record.Time(timestamp).UTC().Format("2006-01-02T15:04:05.000Z")
}
