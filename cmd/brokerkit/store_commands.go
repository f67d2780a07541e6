package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
)

func newStore() *cobra.Command {
	cmd := &cobra.Command{
		Use: "store", Short: "Copy a cluster's metadata, raise its format, and manage or recover Raft's voters",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newStoreCopy(), newStoreFormat(), newStoreRecover(), newStoreRun(), newStoreVoters())
	return cmd
}

func storeLogger(cmd *cobra.Command, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
}

// withStoreTimeout gives cmd a --timeout, and has it call run within that.
func withStoreTimeout(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long to wait in all")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		err := run(ctx, args)
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return cli.WithCode(cli.Unreachable, err)
		}
		return err
	}
	return cmd
}

func (p *localVoter) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.dir, "dir", "", "the voter's `DIR`ectory, as for serve")
	cmd.Flags().Int32Var((*int32)(&p.id), "id", 0, "the voter's id `N`, as for serve")
}

func newStoreCopy() *cobra.Command {
	var from, to storeArg
	cmd := &cobra.Command{
		Use:   "copy SOURCE TARGET",
		Short: "Copy a stopped cluster's metadata into an empty store",
		Long: `Copy a stopped cluster's metadata into an empty store. If it is interrupted, run it again.

Each store is a URL as for serve, or a file: a lone broker's is DIR/metadata.db.
With --dir, this command is itself the voter --id of a raft:// target.`,
		Example: `  brokerkit store copy data/metadata.db etcd://10.0.0.9:2379/orders
  brokerkit store copy data/metadata.db raft://0@10.0.0.1:9093 --dir data --id 0`,
		Args: cli.Args(2, 2),
	}
	to.voter.addFlags(cmd)
	cmd.Flags().StringVar(&from.config, "source-config", "", "a broker's properties `FILE`, for the credentials that it uses at the source")
	cmd.Flags().StringVar(&to.config, "target-config", "", "such a `FILE` for the target")
	return withStoreTimeout(cmd, func(ctx context.Context, args []string) error {
		from.name, to.name = args[0], args[1]
		if err := copyStore(ctx, from, to, storeLogger(cmd, slog.LevelWarn)); err != nil {
			return err
		}
		_, err := fmt.Fprintf(cmd.OutOrStdout(), "Copied. Unless this is a backup, start every broker on %s from now on.\n", args[1])
		return err
	})
}

func copyStore(ctx context.Context, from, to storeArg, logger *slog.Logger) (err error) {
	if to.voter.dir != "" {
		if err := to.voter.checkListed(to.name); err != nil {
			return cli.Usagef("--dir makes this command a voter of the target: %w", err)
		}
	}
	source, err := from.openExisting(ctx, logger)
	if err != nil {
		return fmt.Errorf("the source: %w", err)
	}
	defer source.Close()
	if err := controller.CheckFormat(ctx, source); err != nil { // opening the target may create it
		return fmt.Errorf("the source: %w", err)
	}
	target, err := to.open(ctx, logger)
	if err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	return errors.Join(controller.Copy(ctx, target, source), target.Close())
}

func newStoreRun() *cobra.Command {
	var named storeArg
	cmd := &cobra.Command{
		Use:     "run URL --dir DIR --id N",
		Short:   "Run a Raft voter with no broker, until SIGTERM or an interrupt",
		Example: "  brokerkit store run raft://1@10.0.0.1:9093,2@10.0.0.2:9093,3@10.0.0.3:9093 --dir data --id 3",
		Args:    cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			named.name = args[0]
			if named.voter.dir == "" {
				return cli.Usagef("no directory: give --dir")
			}
			if err := named.voter.checkListed(named.name); err != nil {
				return cli.WithCode(cli.Usage, err)
			}
			return runVoter(cmd.Context(), named, storeLogger(cmd, slog.LevelInfo))
		},
	}
	named.voter.addFlags(cmd)
	cmd.Flags().StringVar(&named.config, "config", "", configFlagHelp)
	return cmd
}

func runVoter(ctx context.Context, named storeArg, logger *slog.Logger) error {
	security, files, err := named.translate(nil)
	if err != nil {
		return cli.WithCode(cli.Usage, err)
	}
	logWarnings(logger, security)
	r := &reloader{access: security, translate: named.translate, logger: logger, loaded: files}
	defer r.start(ctx)()
	s, err := openRaft(ctx, named.name, security, named.voter, logger)
	if err != nil {
		return explainStart(ctx, err)
	}
	<-ctx.Done()
	return s.Close()
}
