package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller/raft"
)

// A voterChange is made before the voters are listed.
type voterChange func(context.Context, *raft.Store) error

func newStoreVoters() *cobra.Command {
	list := votersCommand(&cobra.Command{
		Use: "voters URL", Short: "List Raft's voters", Args: cli.Args(1, 1),
		Example: "  brokerkit store voters raft://1@10.0.0.1:9093",
	}, func([]string) (voterChange, error) {
		return func(context.Context, *raft.Store) error { return nil }, nil
	})
	add := votersCommand(&cobra.Command{
		Use: "add URL ID@HOST:PORT", Short: "Add a voter that is running, or move one", Args: cli.Args(2, 2),
		Example: "  brokerkit store voters add raft://1@10.0.0.1:9093 2@10.0.0.2:9093",
	}, func(args []string) (voterChange, error) {
		voters, err := raft.ParseVoters(args[1])
		if err == nil && len(voters) > 1 {
			err = fmt.Errorf("%q lists %d voters: add one at a time", args[1], len(voters))
		}
		return func(ctx context.Context, s *raft.Store) error { return s.AddVoter(ctx, voters[0]) }, err
	})
	remove := votersCommand(&cobra.Command{
		Use: "remove URL ID", Short: "Remove a voter", Args: cli.Args(2, 2),
		Example: "  brokerkit store voters remove raft://1@10.0.0.1:9093 2",
	}, func(args []string) (voterChange, error) {
		id, err := strconv.ParseUint(args[1], 10, 31)
		if err != nil {
			return nil, fmt.Errorf("%q is not a voter's id", args[1])
		}
		return func(ctx context.Context, s *raft.Store) error { return s.RemoveVoter(ctx, brokerkit.BrokerID(id)) }, nil
	})
	list.AddCommand(add, remove)
	cli.AddJSONFlag(list)
	return list
}

func votersCommand(cmd *cobra.Command, parse func(args []string) (voterChange, error)) *cobra.Command {
	var named storeArg
	cmd.Flags().StringVar(&named.config, "config", "", configFlagHelp)
	return withStoreTimeout(cmd, func(ctx context.Context, args []string) error {
		change, err := parse(args)
		if err == nil {
			_, err = parseRaftURL(args[0])
		}
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		named.name = args[0]
		s, err := named.openRaft(ctx, storeLogger(cmd, slog.LevelWarn))
		if err != nil {
			return err
		}
		defer s.Close()
		if err := change(ctx, s); err != nil {
			return err
		}
		members, err := s.Voters(ctx)
		if err != nil {
			return err
		}
		return printVoters(cmd, members)
	})
}

func printVoters(cmd *cobra.Command, members []raft.Member) error {
	type voter struct {
		ID        brokerkit.BrokerID `json:"id"`
		Addr      string             `json:"address"`
		Role      string             `json:"role"`
		Reachable bool               `json:"reachable"`
		RaftID    string             `json:"raft_id"`
	}
	var voters []voter
	rows := [][]string{{"ID", "ADDRESS", "ROLE", "REACHABLE", "RAFT ID"}}
	for _, m := range members {
		role := "follower"
		if m.Leader {
			role = "leader"
		} else if m.Joining {
			role = "joining"
		}
		voters = append(voters, voter{m.ID, m.Addr, role, m.Reachable, m.RaftID})
		rows = append(rows, []string{fmt.Sprint(m.ID), m.Addr, role, strconv.FormatBool(m.Reachable), m.RaftID})
	}
	return cli.Print(cmd, voters, func(out *cli.Printer) { out.Table(rows) })
}
