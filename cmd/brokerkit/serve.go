package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
)

const (
	defaultListen = "127.0.0.1:9092"
	// startTimeout bounds reaching the store and registering in it.
	startTimeout = time.Minute
	// handOverTimeout bounds a controlled shutdown, after which the broker stops regardless.
	handOverTimeout = 30 * time.Second
)

// serveFlags holds the command line of serve.
type serveFlags struct {
	dir, listen, advertise, rack, store, logLevel string
	id                                            int32
	set                                           []string
}

func newServe() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve [server.properties]",
		Short: "Run a broker",
		Long: `Run a broker until SIGTERM or an interrupt, which hands its leaderships over first.

Settings carry Kafka's names. Flags override --set, which overrides the file.`,
		Example: `  brokerkit serve --dir data
  brokerkit serve server.properties --set num.partitions=6
  brokerkit serve --dir data --listen 10.0.0.1:9092 --id 1 --store etcd://10.0.0.9:2379/orders`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var level slog.Level
			if err := level.UnmarshalText([]byte(f.logLevel)); err != nil {
				return fmt.Errorf("--log-level is %q, and must be debug, info, warn or error", f.logLevel)
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
			p, err := f.plan(args, cmd.Flags().Changed)
			if err != nil {
				return err
			}
			if len(p.ignored) > 0 {
				logger.Warn("ignoring settings that brokerkit does not have", "settings", strings.Join(p.ignored, ", "))
			}
			p.Logger = logger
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
	flags.StringArrayVar(&f.set, "set", nil, "a setting, as `KEY=VALUE`; may be repeated")
	flags.StringVar(&f.logLevel, "log-level", "info", "the least `LEVEL` logged: debug, info, warn or error")
	return cmd
}

// plan combines the file, if there is one, with the flags that were given.
func (f *serveFlags) plan(files []string, given func(flag string) bool) (*plan, error) {
	values := map[string]string{}
	for _, path := range files {
		if err := readProperties(path, values); err != nil {
			return nil, err
		}
	}
	typed := map[string]bool{}
	for _, pair := range f.set {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--set %q is not KEY=VALUE", pair)
		}
		key = strings.TrimSpace(key)
		values[key], typed[key] = strings.TrimSpace(value), true
	}
	p, err := newPlan(values, typed)
	if err != nil {
		return nil, err
	}

	override := func(flag string, field *string, value string) {
		if given(flag) || *field == "" {
			*field = value
		}
	}
	override("dir", &p.Dir, f.dir)
	override("listen", &p.Listen, f.listen)
	override("advertise", &p.Advertise, f.advertise)
	override("rack", &p.Rack, f.rack)
	override("store", &p.storeURL, f.store)
	if given("id") {
		p.ID = brokerkit.BrokerID(f.id)
	}
	switch {
	case p.Dir == "":
		return nil, errors.New("no data directory: give --dir, or set log.dirs")
	case p.hasQuorum && p.storeURL == "":
		return nil, errors.New("the settings describe a cluster of several KRaft controllers, and this broker would run alone: give --store")
	}
	return p, nil
}

func serve(ctx context.Context, p *plan) error {
	if p.storeURL != "" {
		store, err := openStore(ctx, p.storeURL, voterPlace{p.ID, p.Dir}, p.Logger)
		if err != nil {
			return err
		}
		defer store.Close()
		p.Store = store
	}
	starting, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	b, err := broker.Start(starting, p.Config)
	if err != nil {
		return err
	}
	if b.Ready(ctx) == nil {
		p.Logger.Info("serving", "broker", p.ID, "addr", b.Addr(), "dir", p.Dir)
	}

	select {
	case <-b.Done():
		return b.Err()
	case <-ctx.Done():
	}
	p.Logger.Info("shutting down")
	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), handOverTimeout)
	defer cancel()
	if err := b.Shutdown(stopping); err != nil && b.Err() == nil {
		p.Logger.Warn("stopped without handing every leadership over", "error", err)
	}
	return b.Err()
}
