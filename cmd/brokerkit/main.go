// Command brokerkit runs a Kafka broker, and administers one.
//
//	brokerkit serve --dir data --listen 127.0.0.1:9092
//	brokerkit topics create orders --partitions 3
//	echo placed | brokerkit produce orders
//	brokerkit consume orders
//
// This package has the serve and store commands. Those that talk to a running cluster are in
// internal/client, and those that read a log's files are in internal/offline.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/client"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/offline"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(int(cli.Execute(ctx, newRoot())))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "brokerkit", Version: version(), SilenceUsage: true, SilenceErrors: true,
		Long: "A Kafka broker in one program, and the commands to administer it.\n\n" + cli.CodeHelp,
		Example: `  brokerkit serve --dir data
  brokerkit topics create orders --partitions 3
  echo placed | brokerkit produce orders
  brokerkit consume orders`,
	}
	root.SetVersionTemplate("brokerkit {{.Version}}\n")
	root.AddCommand(newServe(), newStore(), offline.Command(), newVersion())
	root.AddCommand(client.Commands()...)
	return root
}

// version is what the go command stamped on the program: a tag, or else a commit.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func newVersion() *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Args: cli.Args(0, 0), Example: "  brokerkit version --json",
		RunE: func(cmd *cobra.Command, _ []string) error {
			v := struct {
				Version  string `json:"version"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return cli.Print(cmd, v, func(p *cli.Printer) { p.Linef("brokerkit %s %s %s", v.Version, v.Go, v.Platform) })
		},
	}
	cli.AddJSONFlag(cmd)
	return cmd
}
