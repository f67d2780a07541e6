package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/formats"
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
	var login access.StoreLogin
	if n.config != "" {
		s, err := newSource([]string{n.config}, nil)
		if err == nil {
			login, err = takeStoreLogin(s, n.name)
		}
		if err != nil {
			return nil, err
		}
	}
	return openStore(ctx, n.name, login, n.place, logger)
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
