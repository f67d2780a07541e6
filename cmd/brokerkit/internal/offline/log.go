// Package offline has the commands that work on a log's files, with no broker.
package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log"
)

// Command returns log, and the commands beneath it.
func Command() *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Dump, verify and repair logs on disk"}
	cli.AddJSONFlag(cmd)
	cmd.AddCommand(newDump(), &cobra.Command{
		Use: "verify DIR...", Short: "Check every batch of logs; it changes nothing", Args: cli.Args(1, -1),
		Long: "Check every batch of logs, even while a broker runs. DIR is a log's directory, or a broker's.",
		Example: `  brokerkit log verify data
  brokerkit log verify data/orders-0 --json`,
		RunE: eachLog(verify),
	}, &cobra.Command{
		Use: "repair DIR...", Short: "Cut the damage out of logs, and keep what is cut", Args: cli.Args(1, -1),
		Long: `Make damaged logs readable again, with every sound batch at its old offset. Each damaged
file is kept beside the log, as *.damaged. A sound log is not touched. After a crash,
this also puts back the records that only the write-ahead log has, as starting the broker would.

Stop the broker first. Do not repair a replica of which another broker has a good copy:
move its directory away, and the broker fetches it again with nothing lost.`,
		Example: "  brokerkit log repair data/orders-0",
		RunE:    eachLog(repair),
	})
	return cmd
}

// A logReport is the result of verifying or repairing one log.
type logReport struct {
	Dir string `json:"dir"`
	// State is sound, damaged, repaired or failed.
	State       string `json:"state"`
	StartOffset *int64 `json:"start_offset,omitempty"`
	EndOffset   *int64 `json:"end_offset,omitempty"`
	// Lost holds the first and last of each run of offsets that a repair gave up.
	Lost [][2]int64 `json:"lost,omitempty"`
	Kept []string   `json:"kept,omitempty"`
	// Restamped counts the batches whose damaged leader epoch a repair wrote again.
	Restamped int `json:"restamped,omitempty"`
	// Unknown holds the transactions whose outcome the damage has hidden.
	Unknown []unknownOutcome `json:"unknown_outcomes,omitempty"`
	// LackedWAL is set if a repair accepted a log that was parted from its write-ahead log.
	LackedWAL bool   `json:"lacked_wal,omitempty"`
	Error     string `json:"error,omitempty"`
}

// An unknownOutcome is a [log.UnknownOutcome], with its first offset and its last.
type unknownOutcome struct {
	ProducerID int64    `json:"producer_id"`
	Offsets    [2]int64 `json:"offsets"`
	Aborted    bool     `json:"aborted"`
}

func (f logReport) print(p *cli.Printer) {
	if f.Error != "" {
		return // standard error has it
	}
	p.Linef("%s: %s, start offset %d, end offset %d", f.Dir, f.State, *f.StartOffset, *f.EndOffset)
	for _, run := range f.Lost {
		p.Linef("  lost offsets %d to %d", run[0], run[1])
	}
	for _, u := range f.Unknown {
		result := "it was committed or still open, and the producer's next marker decides it"
		if u.Aborted {
			result = "it now counts as aborted, and may have been committed"
		}
		p.Linef("  the outcome of producer %d's transaction at offsets %d to %d is unknown: %s", u.ProducerID, u.Offsets[0], u.Offsets[1], result)
	}
	if f.LackedWAL {
		p.Linef("  its write-ahead log was missing or damaged: records from offset %d on may have been lost", *f.EndOffset)
	}
	if f.Restamped > 0 {
		p.Linef("  batches given their leader epoch again, with nothing lost: %d", f.Restamped)
	}
	for _, path := range f.Kept {
		p.Linef("  kept %s", path)
	}
}

// eachLog returns a command's body, which calls examine on each log that the arguments name and prints the
// reports.
func eachLog(examine func(context.Context, *logReport) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, paths []string) error {
		if err := checkFormat(paths...); err != nil {
			return err
		}
		dirs, err := findLogs(paths)
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		out := cli.NewPrinter(cmd)
		reports := []logReport{}
		failed := cli.Errors{}
		for _, dir := range dirs {
			f := logReport{Dir: dir, State: "sound"}
			err := examine(cmd.Context(), &f)
			switch {
			case errors.Is(err, context.Canceled):
				return err
			case errors.Is(err, log.ErrCorrupt):
				f.State = "damaged"
				f.Error = err.Error()
				failed = append(failed, cli.WithCode(cli.Damaged, err))
			case err != nil:
				f.State = "failed"
				f.Error = err.Error()
				failed = append(failed, err)
			}
			reports = append(reports, f)
			if !out.WantsJSON {
				f.print(out)
				_ = out.Flush() // the last flush returns any error
			}
		}
		if out.WantsJSON {
			out.JSON(reports)
		}
		return errors.Join(failed.Err(), out.Flush())
	}
}

// checkFormat refuses a broker's directory that a later release wrote, and the logs and
// segments in it. What is sound in that format might look like damage.
func checkFormat(paths ...string) error {
	for _, path := range paths {
		target, err := filepath.EvalSymlinks(path)
		if err != nil {
			continue // the command reports this when it reaches the path
		}
		for _, dir := range []string{path, target} { // a link may lead out of a broker's directory, or into one
			if info, err := os.Stat(dir); err == nil && !info.IsDir() {
				dir = filepath.Dir(dir)
			}
			if err := cmp.Or(formats.CheckDirectory(dir), formats.CheckDirectory(filepath.Join(dir, ".."))); err != nil {
				return err
			}
		}
	}
	return nil
}

const checkpointName = "log-checkpoint"

var segmentName = regexp.MustCompile(`^\d{20}\.log$`)

// listDir returns a directory's segments in order, and its subdirectories. isLog is set even
// for a log that has lost every segment.
func listDir(dir string) (segments, subdirs []string, isLog bool, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if segmentName.MatchString(entry.Name()) {
			segments = append(segments, path)
		} else if info, err := os.Stat(path); err == nil && info.IsDir() {
			subdirs = append(subdirs, path)
		}
		isLog = isLog || len(segments) > 0 || entry.Name() == checkpointName
	}
	return segments, subdirs, isLog, err
}

// findLogs returns the logs' directories. Each path is either a log, or a directory of logs.
func findLogs(paths []string) (dirs []string, err error) {
	for _, path := range paths {
		_, subdirs, isLog, err := listDir(path)
		if err != nil {
			return nil, err
		}
		found := []string{filepath.Clean(path)}
		if !isLog {
			found = slices.DeleteFunc(subdirs, func(dir string) bool {
				_, _, isLog, err := listDir(dir)
				setAside := strings.HasSuffix(dir, "-stray") || strings.HasSuffix(dir, "-delete") || filepath.Base(dir) == "lost+found"
				return setAside || !isLog && err == nil // keep what cannot be read, so that it is reported
			})
		}
		if _, err := os.Stat(filepath.Join(path, formats.DirectoryFile)); err != nil && len(found) == 0 {
			return nil, fmt.Errorf("%s is neither a log's directory nor a broker's", path)
		}
		dirs = append(dirs, found...)
	}
	return dirs, nil
}

func verify(ctx context.Context, f *logReport) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l, err := log.Open(f.Dir, log.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	f.StartOffset = new(l.StartOffset())
	f.EndOffset = new(l.EndOffset())
	if err := l.Verify(*f.StartOffset, *f.EndOffset); ctx.Err() == nil {
		return err
	}
	return ctx.Err()
}

func repair(ctx context.Context, f *logReport) error {
	if err := verify(ctx, f); !errors.Is(err, log.ErrCorrupt) && !errors.Is(err, log.ErrNeedsRecovery) {
		return err
	}
	repaired, err := log.Repair(f.Dir, log.Options{})
	if errors.Is(err, log.ErrLocked) {
		return fmt.Errorf("%s is damaged, and in use: stop the broker first", f.Dir)
	} else if err != nil {
		return err
	}
	f.State = "repaired"
	f.Kept = repaired.Kept
	f.Restamped = repaired.Restamped
	f.LackedWAL = repaired.LackedWAL
	for _, u := range repaired.Unknown {
		f.Unknown = append(f.Unknown, unknownOutcome{u.ProducerID, [2]int64{u.Offsets.From, u.Offsets.To - 1}, u.Aborted})
	}
	for _, span := range repaired.Lost {
		f.Lost = append(f.Lost, [2]int64{span.From, span.To - 1})
	}
	return verify(context.WithoutCancel(ctx), f) // the lost offsets must be reported, even after an interrupt
}
