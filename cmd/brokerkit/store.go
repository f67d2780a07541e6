package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/etcd"
	"github.com/brokerkit/brokerkit/controller/zookeeper"
)

const storeSyntax = "zk://HOST:PORT[,...][/ROOT], etcd://HOST:PORT[,...][/ROOT] or " + raftSyntax

type store interface {
	controller.Store
	io.Closer
}

// storeURL is parsed by hand, because net/url does not take a list of hosts.
type storeURL struct {
	scheme  string
	servers []string
	root    string
}

func parseStoreURL(text string) (storeURL, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	if strings.Contains(rest, "@") && (scheme == "zk" || scheme == "etcd") { // it may hold a password, so it is not quoted
		return storeURL{}, errors.New("a store's URL takes no user: set store.username and store.password")
	}
	servers, root, _ := strings.Cut(rest, "/")
	u := storeURL{scheme: scheme, servers: splitList(servers)}
	root = strings.Trim(root, "/")
	if root != "" {
		u.root = "/" + root
	}
	if !slices.Contains([]string{"zk", "etcd"}, scheme) || len(u.servers) == 0 {
		return u, fmt.Errorf("the store %q is not %s", text, storeSyntax)
	}
	return u, nil
}

// accessOptions returns what the translation of security settings must know of a store, whose URL
// has been checked. The URL is empty for a lone broker.
func accessOptions(url string, opensPort bool) access.Options {
	opts := access.Options{Clustered: url != "", ZooKeeper: strings.HasPrefix(url, "zk://")}
	if u, err := parseRaftURL(url); err == nil {
		opts.Raft = &u.security
		opts.Raft.OnlyClient = !opensPort
	}
	return opts
}

// openStore waits for Raft's voters for as long as ctx lasts, since they may be
// waiting for this one, and for other servers no longer than startTimeout.
func openStore(ctx context.Context, text string, security *access.Access, voter localVoter, logger *slog.Logger) (store, error) {
	if strings.HasPrefix(text, raftScheme) {
		return openRaft(ctx, text, security, voter, logger)
	}
	u, err := parseStoreURL(text)
	if err != nil {
		return nil, err
	}
	logger.Info("connecting to the store", "store", text)
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// An attempt reports what went wrong only when it ends. The first ones are short, so that the log soon
	// says why.
	for timeout := firstConnectTimeout; ; timeout *= 3 {
		try, cancel := context.WithTimeout(ctx, timeout)
		s, err := u.open(try, security)
		timedOut := try.Err() != nil
		cancel()
		if err == nil || !timedOut || ctx.Err() != nil {
			return s, err
		}
		logger.Warn("cannot reach the store yet", "error", err)
	}
}

const firstConnectTimeout = 5 * time.Second

func (u storeURL) open(ctx context.Context, security *access.Access) (store, error) {
	config, username, password := security.StoreLogin()
	if u.scheme == "etcd" {
		return etcd.Open(ctx, etcd.Config{Endpoints: u.servers, Root: u.root, TLS: config, Username: username, Password: password})
	}
	return zookeeper.Open(ctx, zookeeper.Config{Servers: u.servers, Root: u.root, TLS: config, Username: username, Password: password})
}
