package main

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller/raft"
)

// anyRaftURL is a placeholder for when --store is not given. A recovery takes the voters from Raft's
// files.
const anyRaftURL = raftScheme + "0@localhost:1"

func newStoreRecover() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "recover --dir DIR",
		Short: "Restart a Raft cluster from one voter, after a majority have lost their disks",
		Long: `Restart a Raft cluster from one voter, after a majority have lost their disks.

Stop that voter, run this on its directory, and start every broker as usual. Changes to the
metadata that had not reached this voter are lost. If it is interrupted, run it again.`,
		Example: "  brokerkit store recover --dir data",
		Args:    cli.Args(0, 0),
	}
	dir := cmd.Flags().String("dir", "", "the surviving voter's `DIR`ectory, as for serve")
	var named storeArg
	cmd.Flags().StringVar(&named.name, "store", "", "the store's `URL`, needed only for its cert, key and ca")
	cmd.Flags().StringVar(&named.config, "config", "", configFlagHelp)
	cli.AddJSONFlag(cmd)
	return withStoreTimeout(cmd, func(ctx context.Context, _ []string) (err error) {
		if *dir == "" {
			return cli.Usagef("no directory: give --dir")
		}
		named.name = cmp.Or(named.name, anyRaftURL)
		u, err := parseRaftURL(named.name)
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		u.Dir = *dir
		u.Logger = storeLogger(cmd, slog.LevelWarn)
		security, err := named.security(u.Logger)
		if err != nil {
			return err
		}
		security.ConfigureRaft(&u.Config)
		recovery, err := raft.Recover(ctx, u.Config)
		if err != nil {
			return err
		}
		return printRecovery(cmd, recovery)
	})
}

func printRecovery(cmd *cobra.Command, r raft.Recovery) error {
	result := struct {
		Survivor  string    `json:"survivor"`
		Others    []string  `json:"others"`
		LastEntry time.Time `json:"last_entry,omitzero"`
	}{r.Survivor.String(), []string{}, r.LastEntry.UTC()}
	for _, v := range r.Others {
		result.Others = append(result.Others, v.String())
	}
	return cli.Print(cmd, result, func(out *cli.Printer) {
		out.Linef("Recovered the metadata from voter %s.", result.Survivor)
		if !r.LastEntry.IsZero() {
			out.Linef("Its last entry is from %s.", result.LastEntry.Format(time.RFC3339))
		}
		out.Linef("Changes that had not reached it are lost: topics, settings, ACLs, users and reassignments may have reverted.")
		out.Linef("Records that only the lost disks held are lost too. Leaders will be elected from the logs that remain,")
		out.Linef("and retention and deletion will wait until you confirm: see brokerkit restore status.")
		for _, other := range result.Others {
			out.Linef("Voter %s will copy the log and vote again. Any Raft files that it still has will be set aside.", other)
		}
		out.Linef("Now start every broker as usual. One that was left running will stop, and must be started again.")
	})
}
