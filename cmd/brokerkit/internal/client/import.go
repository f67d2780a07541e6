package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

const sourcePasswordVariable = "BROKERKIT_FROM_PASSWORD"

func (c *connection) passwordVariable() string {
	if c.isSource {
		return sourcePasswordVariable
	}
	return passwordVariable
}

// importCommand holds the flags of brokerkit import.
type importCommand struct {
	source, target *connection
	opts           importer.Options
	release        bool
}

func newImport(c *connection) *cobra.Command {
	i := &importCommand{source: &connection{isSource: true}, target: c}
	cmd := &cobra.Command{
		Use: "import --from BROKERS [TOPIC...]", Short: "Copy a running Kafka cluster, and keep every offset", Args: cli.Args(0, -1),
		Long: `Copy a running Kafka cluster into this one: all its topics or the named ones, with their offsets,
transactions and settings, groups' offsets, and ACLs. The source is only read. The copy is verified,
and a later run resumes an earlier one.

Imported topics can be read at once. They refuse clients' writes until --cut-over.`,
		Example: `  brokerkit import --from kafka-1:9092 --follow
  brokerkit import --from kafka-1:9092 --cut-over
  brokerkit import --from kafka-1:9093 --from-tls --from-user mover orders payments`,
		RunE: i.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&i.source.brokers, "from", "", "`HOST:PORT[,...]` of any of the source's brokers; the --from-* flags are for them")
	flags.BoolVarP(&i.opts.Follow, "follow", "f", false, "go on copying until the cut-over")
	flags.BoolVar(&i.opts.CutOver, "cut-over", false, "copy the rest, and open the topics to writes; the source's clients must have stopped")
	flags.StringArrayVar(&i.opts.SkipGroups, "skip-group", nil, "neither copy nor wait for this `GROUP`; may be repeated")
	flags.BoolVar(&i.opts.SkipACLs, "skip-acls", false, "copy no ACLs")
	flags.IntVarP(&i.opts.ReplicationFactor, "replication-factor", "r", 0, "the number `N` of replicas of new topics (default: this cluster's)")
	flags.BoolVar(&i.release, "release", false, "open the named topics to writes as they stand, if the source is lost")
	i.source.addLoginFlags(cmd, "from-")
	return cmd
}

func (i *importCommand) check(topics []string) error {
	switch {
	case i.release && (len(topics) == 0 || i.source.brokers != "" || i.opts.Follow || i.opts.CutOver):
		return cli.Usagef("--release takes the names of topics, and no --from, --follow or --cut-over")
	case !i.release && i.source.brokers == "":
		return cli.Usagef("give the source's brokers with --from")
	case i.opts.Follow && i.opts.CutOver:
		return cli.Usagef("--follow and --cut-over are separate runs: the second ends the first")
	case i.opts.ReplicationFactor < 0 || i.opts.ReplicationFactor > 1<<15-1:
		return cli.Usagef("--replication-factor is %d, and must be from 1 to 32767", i.opts.ReplicationFactor)
	}
	return nil
}

func (i *importCommand) run(cmd *cobra.Command, topics []string) error {
	if err := i.check(topics); err != nil {
		return err
	}
	if i.release {
		return i.target.run(cmd, func(ctx context.Context, s *session) error { return releaseTopics(ctx, s, topics) })
	}
	i.source.timeout = i.target.timeout
	i.opts.Topics, i.opts.Timeout = topics, i.target.timeout
	source, err := i.source.open(cmd)
	if err != nil {
		return sourceError{i.source.classify(cmd.Context(), err)}
	}
	defer source.client.Close()
	target, err := i.target.open(cmd)
	if err != nil {
		return i.target.classify(cmd.Context(), err)
	}
	defer target.client.Close()

	progress := importProgress{cmd: cmd, wantsJSON: cli.NewPrinter(cmd).WantsJSON}
	i.opts.Progress = progress.show
	report, err := importer.Run(cmd.Context(), source.client, target.client, i.opts)
	progress.showNotes(report.Notes[progress.notes:])
	if err != nil {
		return i.explain(cmd.Context(), err)
	}
	return cli.Print(cmd, report, func(p *cli.Printer) { printImport(p, report) })
}

// explain gives a failed import its exit code.
func (i *importCommand) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil:
		return cli.WithCode(cli.Interrupted, errors.New("interrupted; the same command resumes"))
	case isDenial(err):
		return cli.WithCode(cli.Denied, err)
	case errors.Is(err, importer.ErrStalled):
		return cli.WithCode(cli.Unreachable, err)
	case errors.Is(err, importer.ErrMismatch):
		return cli.WithCode(cli.Damaged, err)
	}
	return err
}

// sourceError is a failure to connect, in terms of the source's flags.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

func (e sourceError) Error() string {
	return "the source: " + strings.NewReplacer(
		"--tls", "--from-tls", "--user", "--from-user", "--sasl", "--from-sasl", "--password-file", "--from-password-file", "--token-file", "--from-token-file",
	).Replace(e.error.Error())
}

func releaseTopics(ctx context.Context, s *session, topics []string) error {
	if err := importer.Release(ctx, s.client, topics...); err != nil {
		return err
	}
	result := struct {
		Released []string `json:"released"`
	}{topics}
	return cli.Print(s.cmd, result, func(p *cli.Printer) { p.Linef("Opened %s to writes.", cli.Count(len(topics), "topic")) })
}

// importProgress writes to standard error.
type importProgress struct {
	cmd       *cobra.Command
	wantsJSON bool
	// notes counts those that have been shown.
	notes   int
	last    string
	shownAt time.Time
	// caughtUp is set once that has been said.
	caughtUp bool
}

const importProgressInterval = 5 * time.Second

func (w *importProgress) show(p importer.Progress) {
	w.showNotes(p.Notes)
	line := fmt.Sprintf("%s: %s copied, %s verified", p.Stage, formatBytes(p.CopiedBytes), formatBytes(p.VerifiedBytes))
	if p.Stage != importer.CaughtUp {
		line += fmt.Sprintf(", %s to go", cli.Count(p.Remaining, "offset"))
	}
	isNews := p.Stage == importer.CaughtUp && !w.caughtUp
	if isNews || len(p.Notes) > 0 || line != w.last && time.Since(w.shownAt) >= importProgressInterval {
		w.write(p, line)
		w.last, w.shownAt = line, time.Now()
		w.caughtUp = p.Stage == importer.CaughtUp
	}
}

// showNotes is for text. JSON has them in its progress and its result.
func (w *importProgress) showNotes(notes []string) {
	w.notes += len(notes)
	for _, note := range notes {
		if !w.wantsJSON {
			cli.Notef(w.cmd, "note: %s", note)
		}
	}
}

func (w *importProgress) write(p importer.Progress, text string) {
	if w.wantsJSON {
		_ = json.NewEncoder(cli.JSONWriter(w.cmd.ErrOrStderr())).Encode(p) // progress is not worth failing for
	} else {
		cli.Notef(w.cmd, "%s", text)
	}
}

func printImport(p *cli.Printer, report importer.Report) {
	rows := [][]string{{"TOPIC", "PARTITIONS", "OFFSETS", "VERIFIED", "BEHIND", "STATE"}}
	readOnly := false
	for _, t := range report.Topics {
		var offsets, verified, behind int64
		for _, part := range t.Partitions {
			offsets += part.End - part.Start
			verified += max(part.Verified-part.Start, 0)
			behind += part.SourceEnd - part.End
		}
		row := []string{t.Name, fmt.Sprint(len(t.Partitions)), fmt.Sprint(offsets), fmt.Sprint(verified), fmt.Sprint(behind), "read-only"}
		if len(t.Partitions) == 0 {
			row = []string{t.Name, "", "", "", "", "taken over by another import"}
		}
		if t.CutOver {
			row[len(row)-1] = "cut over"
		}
		readOnly = readOnly || !t.CutOver && len(t.Partitions) > 0
		rows = append(rows, row)
	}
	p.Table(rows)
	p.Linef("Copied %s, with the offsets of %s, and %s.", formatBytes(report.CopiedBytes), cli.Count(len(report.Groups), "group"), cli.Count(report.ACLs, "ACL"))
	if readOnly {
		p.Linef("Once the source's clients have stopped, run this again with --cut-over.")
	}
}
