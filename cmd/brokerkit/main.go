// Command brokerkit runs a Kafka broker.
//
//	brokerkit serve --dir data --listen 127.0.0.1:9092
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	if err := newRoot().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "brokerkit:", err)
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{Use: "brokerkit", Short: "A Kafka broker in one program", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(newServe(), newStore())
	return root
}
