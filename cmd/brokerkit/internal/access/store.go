package access

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// storeLogin is how a broker connects to ZooKeeper or etcd.
type storeLogin struct {
	// transport is nil for clear text.
	transport          *listener
	username, password string
}

// StoreLogin returns how to connect to ZooKeeper or etcd. The TLS is nil for clear text.
func (a *Access) StoreLogin() (config *tls.Config, username, password string) {
	if l := a.store.transport; l != nil {
		// etcd's client does not tell a callback the address that it dials, so hosts are checked as Go does.
		config = &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: l.current.Load().authorities, GetClientCertificate: l.clientTLS().GetClientCertificate}
	}
	return config, a.store.username, a.store.password
}

// TranslateStore is [Translate] for a command that needs only [Access.StoreLogin].
func TranslateStore(source Source, opts Options) (a *Access, err error) {
	a = new(Access)
	s := &settings{Source: source, Options: opts, access: a, used: map[string]bool{}}
	a.store, err = s.storeLogin()
	return a, err
}

func (s *settings) storeLogin() (login storeLogin, err error) {
	if !s.Clustered || s.Raft != nil {
		isSet := func(name string) bool { return strings.HasPrefix(name, "store.") && s.Take(name) != "" }
		if i := slices.IndexFunc(s.Names(), isSet); i >= 0 {
			return login, s.Blame(s.Names()[i], errors.New("has no effect: the store.* settings are for ZooKeeper and etcd, and Raft takes the brokers' own credentials"))
		}
		return login, nil
	}
	username, password := s.get("store.username"), s.get("store.password")
	switch {
	case username.value == "" && password.value != "":
		return login, s.errorf(password, "needs store.username")
	case username.value != "" && password.value == "":
		return login, s.errorf(username, "needs store.password")
	}
	login.username = username.value
	login.password = password.value

	c := new(credentials)
	find := func(name string) setting { return s.get("store." + name) }
	if err := cmp.Or(s.loadKeys(c, find), s.loadAuthorities(c, find)); err != nil {
		return login, err
	}
	if c.identity != nil || c.authorities != nil {
		login.transport = &listener{protocol: "SSL"}
		login.transport.current.Store(c)
	}
	if login.username != "" {
		return login, nil
	}
	if path, sections, _ := s.ReadJAAS(); s.ZooKeeper && len(sections["Client"]) > 0 && len(s.access.listeners) > 0 {
		return login, fmt.Errorf("the JAAS file %s has a section Client, for ZooKeeper's SASL, which is not supported: set store.username and store.password", path)
	}
	if s.access.restricted() && c.identity == nil {
		s.warn(errors.New("the store has no login, so whoever can reach it can change the cluster: set store.username or store.ssl.keystore.location"))
	}
	return login, nil
}
