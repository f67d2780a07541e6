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
	t := &translator{Source: source, Options: opts, access: a, used: map[string]bool{}}
	a.store, err = t.storeLogin()
	return a, err
}

func (t *translator) storeLogin() (login storeLogin, err error) {
	if !t.Clustered || t.Raft != nil {
		isSet := func(name string) bool { return strings.HasPrefix(name, "store.") && t.Take(name) != "" }
		if i := slices.IndexFunc(t.Names(), isSet); i >= 0 {
			return login, t.SettingError(t.Names()[i], errors.New("has no effect: the store.* settings are for ZooKeeper and etcd, and Raft takes the brokers' own credentials"))
		}
		return login, nil
	}
	username, password := t.get("store.username"), t.get("store.password")
	switch {
	case username.value == "" && password.value != "":
		return login, t.errorf(password, "needs store.username")
	case username.value != "" && password.value == "":
		return login, t.errorf(username, "needs store.password")
	}
	login.username = username.value
	login.password = password.value

	c := new(credentials)
	find := func(name string) setting { return t.get("store." + name) }
	if err := cmp.Or(t.loadKeys(c, find), t.loadAuthorities(c, find)); err != nil {
		return login, err
	}
	if c.identity != nil || c.authorities != nil {
		login.transport = &listener{protocol: "SSL"}
		login.transport.current.Store(c)
	}
	if login.username != "" {
		return login, nil
	}
	if path, sections, _ := t.ReadJAAS(); t.ZooKeeper && len(sections["Client"]) > 0 && len(t.access.listeners) > 0 {
		return login, fmt.Errorf("the JAAS file %s has a section Client, for ZooKeeper's SASL, which is not supported: set store.username and store.password", path)
	}
	if t.access.restricted() && c.identity == nil {
		t.warn(errors.New("the store has no login, so whoever can reach it can change the cluster: set store.username or store.ssl.keystore.location"))
	}
	return login, nil
}
