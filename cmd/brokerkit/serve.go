package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/settings"
)

const (
	defaultListen = "127.0.0.1:9092"
	// startTimeout bounds reaching the store and registering in it.
	startTimeout = time.Minute
	// controlledShutdownTimeout bounds a controlled shutdown, after which the broker stops regardless.
	controlledShutdownTimeout = 30 * time.Second
)

// serveFlags holds the command line of serve.
type serveFlags struct {
	dir, listen, advertise, rack, store, metrics, logLevel string
	id                                                     int32
	set                                                    []string
	check, metricsNames                                    bool
	// logger is built from --log-level and --json.
	logger *slog.Logger
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [server.properties]",
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM or an interrupt, which hands its leaderships over first.

Settings carry Kafka's names. Flags override --set, which overrides KAFKA_* variables, which
override the file. Certificates and users are read again when their files change, and at SIGHUP.`,
		Example: `  brokerkit serve --dir data
  brokerkit serve server.properties --set num.partitions=6
  brokerkit serve --dir data --listen 10.0.0.1:9092 --id 1 --store etcd://10.0.0.9:2379/orders`,
		Args: cli.Args(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var level slog.Level
			if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
				return cli.Usagef("--log-level is %q, and must be debug, info, warn or error", f.logLevel)
			}
			options := &slog.HandlerOptions{Level: level}
			f.logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), options))
			if cli.NewPrinter(cmd).WantsJSON {
				f.logger = slog.New(slog.NewJSONHandler(cli.JSONWriter(cmd.ErrOrStderr()), options))
			}
			p, err := newServeConfig(args, &f, cmd.Flags().Changed, nil)
			if err != nil {
				return cli.WithCode(cli.Usage, err)
			}
			p.warn()
			if f.check {
				return p.print(cmd)
			}
			r := &reloader{access: p.access, logger: p.Logger, loaded: p.files}
			r.translate = func(previous *access.Access) (*access.Access, fileDigests, error) {
				next, err := newServeConfig(args, &f, cmd.Flags().Changed, previous)
				return next.access, next.files, err
			}
			defer r.start(cmd.Context())()
			return serve(cmd.Context(), p)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", "", "the data `DIR`ectory (log.dirs)")
	flags.StringVar(&f.listen, "listen", defaultListen, "the `HOST:PORT` to listen on (listeners)")
	flags.StringVar(&f.advertise, "advertise", "", "the `HOST:PORT` that clients are told to use, if it differs (advertised.listeners)")
	flags.Int32Var(&f.id, "id", 0, "the broker's id `N` in its cluster (node.id)")
	flags.StringVar(&f.rack, "rack", "", "the broker's `RACK` (broker.rack)")
	flags.StringVar(&f.store, "store", "", "join the cluster at `URL`: "+storeSyntax)
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics, /healthz and /readyz over HTTP at `HOST:PORT`")
	flags.BoolVar(&f.metricsNames, "metrics-names", false, "name topics and groups in /metrics even though the broker has authentication or ACLs")
	flags.StringArrayVar(&f.set, "set", nil, "a setting, as `KEY=VALUE`; may be repeated")
	flags.StringVar(&f.logLevel, "log-level", "info", "the least `LEVEL` logged: debug, info, warn or error")
	flags.BoolVar(&f.check, "check", false, "print what is understood of the settings, and start nothing")
	flags.Bool("json", false, "write the log, and what --check prints, as JSON")
	return cmd
}

// checkPort fails if addr is in use. The broker would find that too, but only after connecting to the
// store, which can take a long time.
func checkPort(ctx context.Context, addr string) error {
	l, err := listen(ctx, addr)
	if err != nil {
		return err
	}
	return l.Close()
}

// explainStart rewords the error of a failed start. It returns nil if the program was told to stop
// meanwhile.
func explainStart(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	op, _ := errors.AsType[*net.OpError](err)
	if call, ok := errors.AsType[*os.SyscallError](err); ok && op != nil && op.Op == "listen" {
		return fmt.Errorf("cannot listen on %v: %w", op.Addr, call.Err)
	}
	return err
}

func serve(ctx context.Context, p *serveConfig) error {
	defer holdBallast()()
	monitor, err := startMonitor(ctx, p.metrics, p.Logger)
	if err != nil {
		return explainStart(ctx, err)
	}
	defer monitor.close()
	if p.storeURL != "" {
		if err := checkPort(ctx, p.Listen); err != nil {
			return explainStart(ctx, err)
		}
		store, err := openStore(ctx, p.storeURL, p.access, localVoter{p.ID, p.Dir}, p.Logger)
		if err != nil {
			return explainStart(ctx, err)
		}
		defer store.Close()
		p.Store = store
	}
	// A broker on a new disk may wait three session timeouts for its old registration to go.
	starting, cancel := context.WithTimeout(ctx, startTimeout+3*settings.ForBroker(p.Settings).SessionTimeout)
	defer cancel()
	b, err := broker.Start(starting, p.Config)
	if err != nil {
		return explainStart(ctx, err)
	}
	monitor.attach(b, p.metricsNames)
	if b.Ready(ctx) == nil {
		p.Logger.Info("serving", "broker", p.ID, "addr", b.Addr(), "dir", p.Dir)
		if name, ok := p.access.WithoutUsers(); ok && len(b.Controller().Metadata().SCRAMCredentials()) == 0 {
			p.Logger.Warn("nobody can log in at a listener, since neither the settings nor the store have users: give the first in sasl.users.file", "listener", name)
		}
	}

	select {
	case <-b.Done():
		return b.Err()
	case <-ctx.Done():
	}
	p.Logger.Info("shutting down")
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlledShutdownTimeout)
	defer cancel()
	if err := b.Shutdown(stopping); err != nil && b.Err() == nil {
		p.Logger.Warn("stopped without handing every leadership over", "error", err)
	}
	return b.Err()
}
