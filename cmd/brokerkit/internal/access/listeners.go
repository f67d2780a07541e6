package access

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
)

var protocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// A listener is one entry of Kafka's listeners setting, filled in as the translation goes on.
type listener struct {
	name, protocol    string
	listen, advertise string
	clientAuth        tls.ClientAuthType
	// rules is its ssl.principal.mapping.rules.
	rules   string
	current atomic.Pointer[credentials]
}

func (l *listener) prefix() string { return "listener.name." + strings.ToLower(l.name) + "." }

func (l *listener) hasTLS() bool { return strings.HasSuffix(l.protocol, "SSL") }

func (l *listener) hasSASL() bool { return strings.HasPrefix(l.protocol, "SASL_") }

func (l *listener) authenticates() bool {
	return l.hasSASL() || l.clientAuth == tls.RequireAndVerifyClientCert
}

const protocolMap = "listener.security.protocol.map"

// listeners returns the listeners to open, with the main one first. There is at least one, which has no
// address if the settings give none. It also returns KRaft's controller listener, if there is one. That is
// never opened, but says how Raft's port is protected.
func (t *translator) listeners() (all []*listener, controller *listener, err error) {
	byName := map[string]string{}
	for _, pair := range split(strings.ToUpper(t.get(protocolMap).value), ",") {
		name, protocol, _ := strings.Cut(pair, ":")
		byName[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	err = t.eachAddress("listeners", func(name, addr string) string {
		protocol := cmp.Or(byName[name], name)
		switch {
		case !slices.Contains(protocols, protocol):
			return protocolMap + " must give it one of " + strings.Join(protocols, ", ")
		case listenerIndex(all, name) >= 0:
			return "another listener has that name"
		case strings.HasPrefix(addr, ":"):
			addr = "0.0.0.0" + addr // which is what Kafka means by no host
		}
		all = append(all, &listener{name: name, protocol: protocol, listen: addr})
		return ""
	})
	if err != nil {
		return nil, nil, err
	}
	if len(all) == 0 {
		all = []*listener{{name: "PLAINTEXT", protocol: cmp.Or(byName["PLAINTEXT"], "PLAINTEXT")}}
		if !slices.Contains(protocols, all[0].protocol) {
			return nil, nil, t.errorf(t.get(protocolMap), "must give PLAINTEXT one of %s", strings.Join(protocols, ", "))
		}
	}
	if err := cmp.Or(t.advertise(all), t.useHostsAndPorts(all), t.putMainFirst(all)); err != nil {
		return nil, nil, err
	}
	controller, err = t.controllerListener(byName)
	return all, controller, err
}

func (t *translator) advertise(all []*listener) error {
	return t.eachAddress("advertised.listeners", func(name, addr string) string {
		i := listenerIndex(all, name)
		if i < 0 {
			return "listeners has none of that name"
		}
		if !strings.HasPrefix(addr, ":") {
			all[i].advertise = addr
		}
		return ""
	})
}

func (t *translator) controllerNames() []string {
	return split(strings.ToUpper(t.get("controller.listener.names").value), ",")
}

func (t *translator) controllerListener(protocolOf map[string]string) (*listener, error) {
	names := t.controllerNames()
	if len(names) == 0 {
		return nil, nil
	}
	l := &listener{name: names[0], protocol: cmp.Or(protocolOf[names[0]], names[0])}
	switch {
	case slices.Contains(protocols, l.protocol):
	case protocolOf[l.name] == "":
		l.protocol = "PLAINTEXT"
	default:
		return nil, t.errorf(t.get(protocolMap), "must give %s one of %s", l.name, strings.Join(protocols, ", "))
	}
	return l, nil
}

// useHostsAndPorts applies the legacy settings host.name, port, advertised.host.name and advertised.port.
// As in Kafka 2, each pair counts only if the list that replaced it is not set.
func (t *translator) useHostsAndPorts(all []*listener) error {
	host := t.get("host.name")
	port := t.get("port")
	publicHost := t.get("advertised.host.name")
	publicPort := t.get("advertised.port")
	overridden := func(by string, older ...setting) bool {
		for _, o := range older {
			if o.value != "" && t.Peek(by) != "" {
				t.warnf(o, "has no effect, since %s is set", by)
			}
		}
		return t.Peek(by) != ""
	}
	advertised := !overridden("advertised.listeners", publicHost, publicPort) && publicHost.value+publicPort.value != ""
	if !overridden("listeners", host, port) && (host.value+port.value != "" || advertised) {
		if host.value == "" && advertised && publicHost.value != "" {
			host.value = "0.0.0.0" // since it is to be reached by that name
		}
		all[0].listen = net.JoinHostPort(cmp.Or(host.value, "127.0.0.1"), cmp.Or(port.value, "9092"))
	}
	if !advertised {
		return nil
	}
	if len(all) > 1 {
		return t.errorf(t.firstSet(publicHost.name, publicPort.name), "cannot say which of several listeners it is for: set advertised.listeners")
	}
	ownHost, _, _ := net.SplitHostPort(all[0].listen)
	if publicHost.value == "" && net.ParseIP(ownHost).IsUnspecified() {
		return t.errorf(publicPort, "needs advertised.host.name, since the broker listens on every interface")
	}
	all[0].advertise = net.JoinHostPort(cmp.Or(publicHost.value, ownHost), cmp.Or(publicPort.value, "0"))
	return nil
}

// IsHostPort reports whether addr is HOST:PORT, where the host may be left out.
func IsHostPort(addr string) bool {
	_, port, _ := net.SplitHostPort(addr)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

func listenerIndex(all []*listener, name string) int {
	return slices.IndexFunc(all, func(l *listener) bool { return l.name == name })
}

// eachAddress visits a list of NAME://HOST:PORT, less those of KRaft's controllers. A
// visit returns what is wrong with the entry, if anything.
func (t *translator) eachAddress(name string, visit func(name, addr string) (problem string)) error {
	list := t.get(name)
	for _, entry := range split(list.value, ",") {
		name, addr, ok := strings.Cut(entry, "://")
		name = strings.ToUpper(name)
		if !ok || !IsHostPort(addr) {
			return t.errorf(list, "has %q, which is not NAME://HOST:PORT", entry)
		}
		if slices.Contains(t.controllerNames(), name) {
			continue
		}
		if problem := visit(name, addr); problem != "" {
			return t.errorf(list, "has %q, but %s", entry, problem)
		}
	}
	return nil
}

// putMainFirst moves the inter-broker listener to the front.
func (t *translator) putMainFirst(all []*listener) error {
	i := max(listenerIndex(all, "PLAINTEXT"), 0)
	for _, chosen := range []setting{t.get("security.inter.broker.protocol"), t.get("inter.broker.listener.name")} {
		if name := strings.ToUpper(chosen.value); name != "" {
			i = listenerIndex(all, name)
			if i < 0 {
				return t.errorf(chosen, "is %s, and listeners has none of that name", name)
			}
		}
	}
	all[0], all[i] = all[i], all[0]
	return nil
}
