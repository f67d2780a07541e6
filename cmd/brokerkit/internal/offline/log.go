// Package offline has the commands that work on a log's files, with no broker.
package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/formats"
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
		RunE: eachLog(verifyAll),
	}, &cobra.Command{
		Use: "repair DIR...", Short: "Cut the damage out of logs, and keep what is cut", Args: cli.Args(1, -1),
		Long: `Make damaged logs readable again, with every sound batch at its old offset. Each damaged
file is kept beside the log, as *.damaged. After a crash, this also puts back the records
that only the write-ahead log has, and leaves each directory complete by itself. A log that
is sound and complete is not touched.

Stop the broker first: a log that is in use is refused.
Do not repair a replica of which another broker has a good copy:
move its directory away, and the broker fetches it again with nothing lost.`,
		Example: "  brokerkit log repair data/orders-0",
		RunE:    eachLog(repairAll),
	})
	return cmd
}

// eachLog returns a command's body, which has examine report on the logs that the arguments name, in order.
func eachLog(examine func(context.Context, []string) iter.Seq[logReport]) func(*cobra.Command, []string) error {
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
		for f := range examine(cmd.Context(), dirs) {
			if errors.Is(f.err, context.Canceled) {
				return f.err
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
		return errors.Join(failuresOf(reports).Err(), out.Flush())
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
