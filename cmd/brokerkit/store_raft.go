package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/controller/raft"
)

const (
	raftScheme = "raft://"
	raftSyntax = raftScheme + "ID@HOST:PORT[,...][?OPTIONS]"
)

// A localVoter says which Raft voter this process is, if the store's URL lists its id. With no directory,
// the process is only a client of the voters.
type localVoter struct {
	id  brokerkit.BrokerID
	dir string
}

// raftURL is the configuration that a URL gives.
type raftURL struct {
	raft.Config
	listen   string
	security access.RaftOptions
}

func parseRaftURL(text string) (u raftURL, err error) {
	rest, ok := strings.CutPrefix(text, raftScheme)
	if !ok {
		return u, fmt.Errorf("the store %q is not %s", text, raftSyntax)
	}
	list, query, _ := strings.Cut(rest, "?")
	if u.Voters, err = raft.ParseVoters(list); err != nil {
		return u, err
	}
	options, err := url.ParseQuery(query)
	if err == nil {
		err = u.setOptions(options)
	}
	if err != nil {
		return u, fmt.Errorf("the store's options: %w", err)
	}
	return u, nil
}

func (u *raftURL) setOptions(options url.Values) (err error) {
	known := []string{"listen", "election-timeout", "cert", "key", "ca", "trusted-network"}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%q is not one of %s", name, strings.Join(known, ", "))
		}
	}
	u.listen = options.Get("listen")
	if options.Has("election-timeout") {
		if u.ElectionTimeout, err = time.ParseDuration(options.Get("election-timeout")); err != nil {
			return fmt.Errorf("election-timeout: %w", err)
		}
	}
	if options.Has("trusted-network") {
		if u.security.TrustedNetwork, err = strconv.ParseBool(options.Get("trusted-network")); err != nil {
			return errors.New("trusted-network must be true or false")
		}
	}
	u.security.Cert = options.Get("cert")
	u.security.Key = options.Get("key")
	u.security.CA = options.Get("ca")
	asksForTLS := options.Has("cert") || options.Has("key") || options.Has("ca")
	if asksForTLS && (u.security.Cert == "" || u.security.Key == "" || u.security.CA == "") {
		return errors.New("TLS needs all of cert, key and ca")
	}
	return nil
}

func (u *raftURL) lists(id brokerkit.BrokerID) bool {
	return slices.ContainsFunc(u.Voters, func(v raft.Voter) bool { return v.ID == id })
}

func openRaft(ctx context.Context, text string, security *access.Access, voter localVoter, logger *slog.Logger) (*raft.Store, error) {
	u, err := parseRaftURL(text)
	if err != nil {
		return nil, err
	}
	u.ID = voter.id
	u.Dir = voter.dir
	u.Logger = logger
	security.ConfigureRaft(&u.Config)
	votes := voter.dir != "" && u.lists(voter.id)
	logger.Info("connecting to the store", "store", text, "as_voter", votes)
	if !votes {
		return raft.Connect(ctx, u.Config)
	}
	if u.listen != "" {
		if u.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", u.listen); err != nil {
			return nil, fmt.Errorf("the store's option listen: %w", err)
		}
	}
	store, err := raft.Open(ctx, u.Config)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "listen" {
		return nil, fmt.Errorf("cannot listen on %v, the Raft port of voter %d: %w; if that voter runs elsewhere or already, give this one another --id", op.Addr, voter.id, op.Err)
	}
	return store, err
}

// checkListed fails unless the store's URL lists this voter. It is for a command that has been told to be
// one.
func (p localVoter) checkListed(text string) error {
	u, err := parseRaftURL(text)
	if err == nil && !u.lists(p.id) {
		err = fmt.Errorf("--id is %d, and the store lists no such voter", p.id)
	}
	return err
}
