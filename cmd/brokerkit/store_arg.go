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

const storeArgHelp = "STORE is a URL as for serve, or a file: a lone broker's is DIR/metadata.db, and it must be stopped."

// A storeArg is a store as a store command's arguments and flags name it.
type storeArg struct {
	// name is a URL or a file. config, unless empty, is a broker's properties file with the credentials.
	name, config string
	voter        localVoter
}

func (n storeArg) isFile() bool { return !strings.Contains(n.name, "://") }

// open connects to the store. If the store is a file that is missing, it creates it.
func (n storeArg) open(ctx context.Context, logger *slog.Logger) (store, error) {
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
	s, err := openStore(ctx, n.name, security, n.voter, logger)
	return s, n.explainDenial(err)
}

// openRaft is open for a command that takes only Raft's URL.
func (n storeArg) openRaft(ctx context.Context, logger *slog.Logger) (*raft.Store, error) {
	security, err := n.security(logger)
	if err != nil {
		return nil, err
	}
	s, err := openRaft(ctx, n.name, security, n.voter, logger)
	return s, n.explainDenial(err)
}

func (n storeArg) explainDenial(err error) error {
	if !errors.Is(err, raft.ErrDenied) {
		return err
	}
	if n.config == "" {
		err = fmt.Errorf("%w; give a broker's properties file with --config, or to copy with --source-config or --target-config", err)
	}
	return cli.WithCode(cli.Denied, err)
}

const configFlagHelp = "a broker's properties `FILE`, for the credentials that it uses at the store"

func (n storeArg) security(logger *slog.Logger) (*access.Access, error) {
	a, _, err := n.translate(nil)
	if err != nil {
		return nil, cli.WithCode(cli.Usage, err)
	}
	logWarnings(logger, a)
	return a, nil
}

// translate reads a broker's settings from the file, if there is one, and from KAFKA_* variables.
func (n storeArg) translate(previous *access.Access) (*access.Access, fileDigests, error) {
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
	opts := accessOptions(n.name, n.voter.dir != "")
	if opts.Raft != nil {
		translate = access.Translate
		// In a copy from one kind of store to another, the same variables serve both.
		maps.DeleteFunc(s.given, func(name string, p property) bool { return p.variable != "" && strings.HasPrefix(name, "store.") })
	}
	opts.Previous = previous
	a, err := translate(s, opts)
	if err == nil && opts.Raft != nil && n.voter.dir != "" {
		err = refuseUnsupportedSettings(s)
	}
	return a, s.files, err
}

// refuseUnsupportedSettings fails on a remaining setting that brokerkit does not have and may not ignore.
// A voter with no broker needs this check, so that its port is never less protected than its file says.
func refuseUnsupportedSettings(s *source) error {
	for _, p := range s.remaining() {
		if verdict, reason := settings.Review(p.key, p.value); verdict == settings.Refused && settings.Names(p.key) == nil {
			return s.SettingError(p.key, reason)
		}
	}
	return nil
}

func (n storeArg) openExisting(ctx context.Context, logger *slog.Logger) (store, error) {
	if n.isFile() {
		if info, err := os.Stat(n.name); err != nil {
			return nil, err
		} else if info.IsDir() {
			return nil, fmt.Errorf("%s is a directory: a lone broker's store is metadata.db within its own", n.name)
		}
	}
	return n.open(ctx, logger)
}
