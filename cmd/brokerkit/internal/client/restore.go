package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

// adoptionsPerRequest keeps a request within the broker's limit, whatever the names.
const adoptionsPerRequest = 500

var errNoRestoreCommands = errors.New("the broker does not have the restore commands: it is Apache Kafka, or an earlier release")

func newRestore(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore", Short: "Finish a restore or recovery of the cluster's metadata",
		Long: `Finish a restore or recovery of the cluster's metadata.

The cluster notices by itself that its store is older than it was. It elects leaders from
the logs and serves clients, but deletes nothing until you have looked and confirmed.`,
		Example: `  brokerkit restore status
  brokerkit restore adopt --all
  brokerkit restore confirm`,
	}
	cmd.AddCommand(newRestoreStatus(c), newRestoreAdopt(c), newRestoreConfirm(c))
	return cmd
}

func newRestoreStatus(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Show what the store has lost, and what waits for you", Args: cli.Args(0, 0),
		Example: "  brokerkit restore status --json",
		RunE: c.runE(func(ctx context.Context, s *session, _ []string) error {
			status, err := s.restoreStatus(ctx)
			if err != nil {
				return err
			}
			return cli.Print(s.cmd, status, func(p *cli.Printer) { printRestoreStatus(p, status) })
		}),
	}
}

func newRestoreAdopt(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "adopt {--all | TOPIC... | TOPIC-ID...}", Short: "Take back topics and partitions that only the disks know",
		Long: `Take back topics and partitions that only the disks know, with their records.

A topic's own settings are lost, so it gets settings that delete nothing.`,
		Example: `  brokerkit restore adopt --all
  brokerkit restore adopt orders`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	all := cmd.Flags().Bool("all", false, "take back every topic that the status lists")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return cli.Usagef("name the topics or give --all, but not both")
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			status, err := s.restoreStatus(ctx)
			if err != nil {
				return err
			}
			return s.adopt(ctx, adoptionRefs(status.Unassigned, args))
		})
	}
	return cmd
}

// adoptionRefs turns arguments into topics. An argument is an id if a listed topic has that id, and
// otherwise a name. No arguments stand for every listed topic.
func adoptionRefs(listed []controller.UnassignedTopic, args []string) (refs []controller.TopicRef) {
	ids := map[string]brokerkit.TopicID{}
	var names []string
	for _, t := range listed {
		ids[t.ID.String()] = t.ID
		names = append(names, t.Name)
	}
	if len(args) == 0 {
		args = slices.Compact(names)
	}
	for _, arg := range args {
		if id, isID := ids[arg]; isID {
			refs = append(refs, controller.TopicRef{ID: id})
		} else {
			refs = append(refs, controller.TopicRef{Name: arg})
		}
	}
	return refs
}

func (s *session) adopt(ctx context.Context, refs []controller.TopicRef) error {
	var o outcomes
	for some := range slices.Chunk(refs, adoptionsPerRequest) {
		results, err := s.restoreCommand(ctx, restorewire.Command{Adopt: some})
		if err != nil {
			return errors.Join(o.print(s.cmd), err)
		}
		for _, r := range results {
			result := fmt.Sprintf("taken back, with %s and %s", cli.Count(r.Partitions, "partition"), cli.Count(r.ReplicationFactor, "replica"))
			o.add(r.Name, result, refusalOfCode("topic "+r.Name, r.ErrorCode, r.ErrorMessage))
		}
	}
	if len(refs) == 0 {
		cli.Notef(s.cmd, "The metadata has every log that the brokers have listed.")
	}
	return o.print(s.cmd)
}

func newRestoreConfirm(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "confirm", Short: "Let retention, compaction and deletions resume", Args: cli.Args(0, 0),
		Long: `Say that the restored settings are right. Retention, compaction and the deletions that the
store had under way then resume, by those settings.`,
		Example: "  brokerkit restore confirm",
	}
	force := cmd.Flags().Bool("force", false, "confirm though logs have not been taken back; they stay on disk")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, _ []string) error {
		status, err := s.restoreStatus(ctx)
		if err != nil {
			return err
		}
		if status.Unconfirmed && len(status.Unassigned) > 0 && !*force {
			return fmt.Errorf("the brokers have logs of %s that the metadata lacks, such as %q: run `brokerkit restore adopt --all`, or give --force to go on without them",
				cli.Count(len(status.Unassigned), "topic"), status.Unassigned[0].Name)
		}
		result := "there was nothing to confirm"
		if status.Unconfirmed {
			result = "confirmed"
			_, err = s.restoreCommand(ctx, restorewire.Command{Confirm: true})
		}
		var o outcomes
		o.add("restore", result, err)
		return o.print(s.cmd)
	})
	return cmd
}

func (s *session) restoreStatus(ctx context.Context) (controller.RestoreStatus, error) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{}
	restorewire.Put(&req.UnknownTags, struct{}{})
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = refusalOfCode("the cluster", resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return controller.RestoreStatus{}, err
	}
	status, err := restoreAnswer[controller.RestoreStatus](&resp.UnknownTags)
	status.Unassigned = orEmpty(status.Unassigned)
	status.Offline = orEmpty(status.Offline)
	status.HeldDeletions = orEmpty(status.HeldDeletions)
	status.Unreported = orEmpty(status.Unreported)
	return status, err
}

func (s *session) restoreCommand(ctx context.Context, command restorewire.Command) ([]restorewire.Adopted, error) {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	restorewire.Put(&req.UnknownTags, command)
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		err = refusalOfCode("the cluster", resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	return restoreAnswer[[]restorewire.Adopted](&resp.UnknownTags)
}

func restoreAnswer[M restorewire.Message](tags *kmsg.Tags) (M, error) {
	answer, found, err := restorewire.Get[M](tags)
	if !found {
		return answer, errNoRestoreCommands
	}
	return answer, err
}

func refusalOfCode(subject string, code int16, message *string) error {
	if message == nil {
		message = new(string)
	}
	return refusal(subject, kerr.ErrorForCode(code), *message)
}

func printRestoreStatus(p *cli.Printer, status controller.RestoreStatus) {
	if status.Unconfirmed {
		printLostPeriod(p, status)
	} else {
		p.Linef("No restore awaits confirmation.")
	}
	if len(status.Unreported) > 0 {
		p.Linef("Brokers %v have not listed their logs. Start them before you go on, if you can.", status.Unreported)
	}
	if len(status.Unassigned) > 0 {
		p.Linef("")
		p.Linef("Only the disks know these logs. Take them back with `brokerkit restore adopt --all`.")
		rows := [][]string{{"TOPIC", "ID", "PARTITIONS", "BROKERS"}}
		for _, t := range status.Unassigned {
			rows = append(rows, []string{t.Name, t.ID.String(), fmt.Sprint(len(t.Partitions)), strings.Trim(fmt.Sprint(t.Brokers), "[]")})
		}
		p.Table(rows)
	}
	printNames(p, "These topics have partitions with no leader. If that lasts with every broker up, no disk has their logs. "+
		"Delete a topic that had been deleted, and start one whose disks are lost with `brokerkit elect --unclean`:", status.Offline)
	printNames(p, "The store was deleting these topics, and goes on once you confirm:", status.HeldDeletions)
	if status.Unconfirmed {
		p.Linef("")
		p.Linef("Check each topic's retention and cleanup policy, and the ACLs. Then run `brokerkit restore confirm`.")
	}
}

func printLostPeriod(p *cli.Printer, status controller.RestoreStatus) {
	if status.Reason == "recover" {
		p.Linef("The store has been recovered, and may be older than it was.")
	} else {
		p.Linef("The store is older than it was.")
	}
	if !status.LastKept.IsZero() {
		p.Linef("Its last change was at %s.", status.LastKept.Format(time.RFC3339))
	}
	if !status.LastLost.IsZero() {
		p.Linef("A broker has seen one at %s.", status.LastLost.Format(time.RFC3339))
	}
	p.Linef("Later changes to topics, settings, ACLs and assignments are undone. Records and committed offsets are not.")
	p.Linef("Retention and compaction are paused.")
}

func printNames(p *cli.Printer, heading string, names []string) {
	if len(names) == 0 {
		return
	}
	p.Linef("")
	p.Linef("%s", heading)
	for _, name := range names {
		p.Linef("  %s", name)
	}
}
