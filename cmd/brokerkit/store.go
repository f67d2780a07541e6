package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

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
	if root = strings.Trim(root, "/"); root != "" {
		u.root = "/" + root
	}
	if !slices.Contains([]string{"zk", "etcd"}, scheme) || len(u.servers) == 0 {
		return u, fmt.Errorf("the store %q is not %s", text, storeSyntax)
	}
	return u, nil
}

// takeStoreLogin refuses protection that the store at the URL would not get.
func takeStoreLogin(s *source, url string) (access.StoreLogin, error) {
	login, err := access.TranslateStore(s)
	if err == nil && login != (access.StoreLogin{}) && !strings.HasPrefix(url, "zk://") && !strings.HasPrefix(url, "etcd://") {
		err = errors.New("the store.* settings are for ZooKeeper and etcd; Raft takes cert, key and ca in its URL")
	}
	return login, err
}

// openStore waits for Raft's voters for as long as ctx lasts, since they may be
// waiting for this one, and for other servers no longer than startTimeout.
func openStore(ctx context.Context, text string, login access.StoreLogin, place voterPlace, logger *slog.Logger) (store, error) {
	if strings.HasPrefix(text, raftScheme) {
		return openRaft(ctx, text, place, logger)
	}
	u, err := parseStoreURL(text)
	if err != nil {
		return nil, err
	}
	logger.Info("connecting to the store", "store", text)
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if u.scheme == "etcd" {
		return etcd.Open(ctx, etcd.Config{Endpoints: u.servers, Root: u.root, TLS: login.TLS, Username: login.Username, Password: login.Password})
	}
	return zookeeper.Open(ctx, zookeeper.Config{Servers: u.servers, Root: u.root, TLS: login.TLS, Username: login.Username, Password: login.Password})
}
