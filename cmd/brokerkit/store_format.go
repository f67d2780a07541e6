package main

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
)

func newStoreFormat() *cobra.Command {
	var named storeArg
	show := &cobra.Command{
		Use: "format STORE", Short: "Show the store's format, and the formats that each broker supports", Args: cli.Args(1, 1),
		Long:    "Show the store's format, and the formats that each broker supports.\n\n" + storeArgHelp,
		Example: "  brokerkit store format etcd://10.0.0.9:2379/orders",
	}
	raise := &cobra.Command{
		Use: "raise STORE FORMAT", Short: "Raise the store's format, which ends the chance to roll back", Args: cli.Args(2, 2),
		Long: `Raise the store's format, after which no broker can go back to a release that lacks it.
Every broker that is up or holds a replica must have been started on a release that has it.

` + storeArgHelp,
		Example: "  brokerkit store format raise etcd://10.0.0.9:2379/orders 2",
	}
	show.PersistentFlags().StringVar(&named.config, "config", "", configFlagHelp)
	cli.AddJSONFlag(show)
	show.AddCommand(withStoreTimeout(raise, func(ctx context.Context, args []string) error {
		format, err := strconv.Atoi(args[1])
		if err != nil || format < 1 {
			return cli.Usagef("%q is not a format's number", args[1])
		}
		named.name = args[0]
		return showFormat(ctx, raise, named, func(s store) error { return controller.RaiseFormat(ctx, s, format) })
	}))
	return withStoreTimeout(show, func(ctx context.Context, args []string) error {
		named.name = args[0]
		return showFormat(ctx, show, named, func(store) error { return nil })
	})
}

func showFormat(ctx context.Context, cmd *cobra.Command, named storeArg, first func(store) error) error {
	s, err := named.openExisting(ctx, storeLogger(cmd, slog.LevelWarn))
	if err != nil {
		return err
	}
	defer s.Close()
	if err := first(s); err != nil {
		return err
	}
	status, err := controller.ReadFormat(ctx, s)
	if err != nil {
		return err
	}
	return printFormat(cmd, status)
}

func printFormat(cmd *cobra.Command, status controller.FormatStatus) error {
	type broker struct {
		ID            brokerkit.BrokerID `json:"id"`
		Min           int                `json:"min_format"`
		Max           int                `json:"max_format"`
		Live          bool               `json:"live"`
		HoldsReplicas bool               `json:"holds_replicas"`
	}
	result := struct {
		Format  int      `json:"format"`
		Brokers []broker `json:"brokers"`
	}{status.Format, []broker{}}
	rows := [][]string{{"BROKER", "MIN FORMAT", "MAX FORMAT", "LIVE", "HOLDS REPLICAS"}}
	for _, b := range status.Brokers {
		result.Brokers = append(result.Brokers, broker{b.ID, b.Min, b.Max, b.Live, b.HoldsReplicas})
		rows = append(rows, []string{fmt.Sprint(b.ID), fmt.Sprint(b.Min), fmt.Sprint(b.Max), fmt.Sprint(b.Live), fmt.Sprint(b.HoldsReplicas)})
	}
	return cli.Print(cmd, result, func(out *cli.Printer) {
		out.Linef("The store has format %d.", status.Format)
		out.Table(rows)
	})
}
