package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/settings"
)

const namedStoreHelp = "STORE is a URL as for serve, or a file: a lone broker's is DIR/metadata.db, and it must be stopped."

// A namedStore is an argument of a store command.
type namedStore struct {
	// name is a URL or a file.
	name, config string
	place        voterPlace
}

func (n namedStore) isFile() bool { return !strings.Contains(n.name, "://") }

// open creates a file that is missing.
func (n namedStore) open(ctx context.Context, logger *slog.Logger) (store, error) {
	if n.isFile() {
		if err := formats.CheckDirectory(filepath.Dir(n.name)); err != nil {
			return nil, err
		}
		return local.Open(n.name)
	}
	security, err := n.security(logger)
	if err != nil {
		return nil, err
	}
	s, err := openStore(ctx, n.name, security, n.place, logger)
	return s, n.explainDenial(err)
}

// openRaft is open for a command that takes only Raft's URL.
func (n namedStore) openRaft(ctx context.Context, logger *slog.Logger) (*raft.Store, error) {
	security, err := n.security(logger)
	if err != nil {
		return nil, err
	}
	s, err := openRaft(ctx, n.name, security, n.place, logger)
	return s, n.explainDenial(err)
}

func (n namedStore) explainDenial(err error) error {
	if !errors.Is(err, raft.ErrDenied) {
		return err
	}
	if n.config == "" {
		err = fmt.Errorf("%w; give a broker's properties file with --config, or to copy with --source-config or --target-config", err)
	}
	return cli.WithCode(cli.Denied, err)
}

const configFlagHelp = "a broker's properties `FILE`, for the credentials that it uses at the store"

func (n namedStore) security(logger *slog.Logger) (*access.Access, error) {
	a, _, err := n.translate(nil)
	if err != nil {
		return nil, cli.WithCode(cli.Usage, err)
	}
	warnOf(logger, a)
	return a, nil
}

// translate reads a broker's settings from the file, if there is one, and from KAFKA_* variables.
func (n namedStore) translate(previous *access.Access) (*access.Access, fileSet, error) {
	var files []string
	if n.config != "" {
		files = []string{n.config}
	}
	s, err := newSource(files, ownEnvironment(), nil)
	if err == nil {
		err = checkStoreURL(n.name)
	}
	if err != nil {
		return nil, s.files, err
	}
	translate := access.TranslateStore
	opts := accessOptions(n.name, n.place.dir != "")
	if opts.Raft != nil {
		translate = access.Translate
		// In a copy from one kind of store to another, the same variables serve both.
		maps.DeleteFunc(s.given, func(name string, p property) bool { return p.variable != "" && strings.HasPrefix(name, "store.") })
	}
	opts.Previous = previous
	a, err := translate(s, opts)
	if err == nil && opts.Raft != nil && n.place.dir != "" {
		err = refuseLeftOver(s)
	}
	return a, s.files, err
}

// refuseLeftOver is for a voter with no broker, whose port must be protected as its file says.
func refuseLeftOver(s *source) error {
	for _, p := range s.remaining() {
		if verdict, reason := settings.Review(p.key, p.value); verdict == settings.Refused && settings.Names(p.key) == nil {
			return s.Blame(p.key, reason)
		}
	}
	return nil
}

func (n namedStore) openExisting(ctx context.Context, logger *slog.Logger) (store, error) {
	if n.isFile() {
		if info, err := os.Stat(n.name); err != nil {
			return nil, err
		} else if info.IsDir() {
			return nil, fmt.Errorf("%s is a directory: a lone broker's store is metadata.db within its own", n.name)
		}
	}
	return n.open(ctx, logger)
}
