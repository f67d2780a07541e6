package access

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit/broker"
)

var protocols = []string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// listener is one of Kafka's, as far as it has been translated.
type listener struct {
	name, protocol    string
	listen, advertise string
	security          broker.Security

	// clientTLS is how this broker connects to the same listener of another, and subject
	// the principal that it gets by that, if any.
	clientTLS *tls.Config
	subject   string
}

func (l *listener) authenticates() bool { return l.security.Authenticator != nil || l.subject != "" }

// listeners returns those that are for clients, with the brokers' own first. There is at
// least one, which has no address if the settings list none.
func (s settings) listeners() ([]*listener, error) {
	byName := map[string]string{}
	for _, pair := range split(strings.ToUpper(s.get("listener.security.protocol.map")), ",") {
		name, protocol, _ := strings.Cut(pair, ":")
		byName[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	var all []*listener
	err := s.eachAddress("listeners", func(name, addr string) string {
		protocol := cmp.Or(byName[name], name)
		switch {
		case !slices.Contains(protocols, protocol):
			return "listener.security.protocol.map must give it one of " + strings.Join(protocols, ", ")
		case find(all, name) >= 0:
			return "another listener has that name"
		case strings.HasPrefix(addr, ":"):
			addr = "0.0.0.0" + addr // which is what Kafka means by no host
		}
		all = append(all, &listener{name: name, protocol: protocol, listen: addr})
		return ""
	})
	if err != nil {
		return nil, err
	}
	if len(all) == 0 {
		all = []*listener{{name: "PLAINTEXT", protocol: cmp.Or(byName["PLAINTEXT"], "PLAINTEXT")}}
	}
	if err := s.eachAddress("advertised.listeners", func(name, addr string) string {
		i := find(all, name)
		if i < 0 {
			return "listeners has none of that name"
		}
		if !strings.HasPrefix(addr, ":") {
			all[i].advertise = addr
		}
		return ""
	}); err != nil {
		return nil, err
	}
	return all, s.putMainFirst(all)
}

// IsHostPort reports whether addr is HOST:PORT, where the host may be left out.
func IsHostPort(addr string) bool {
	_, port, _ := net.SplitHostPort(addr)
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

func find(all []*listener, name string) int {
	return slices.IndexFunc(all, func(l *listener) bool { return l.name == name })
}

// eachAddress visits a list of NAME://HOST:PORT, less those of KRaft's controllers. A
// visit returns what is wrong with the entry, if anything.
func (s settings) eachAddress(setting string, visit func(name, addr string) (problem string)) error {
	controllers := split(strings.ToUpper(s.get("controller.listener.names")), ",")
	for _, entry := range split(s.get(setting), ",") {
		name, addr, ok := strings.Cut(entry, "://")
		if name = strings.ToUpper(name); !ok || !IsHostPort(addr) {
			return s.errorf(setting, "has %q, which is not NAME://HOST:PORT", entry)
		}
		if slices.Contains(controllers, name) {
			continue
		}
		if problem := visit(name, addr); problem != "" {
			return s.errorf(setting, "has %q, but %s", entry, problem)
		}
	}
	return nil
}

func (s settings) putMainFirst(all []*listener) error {
	i := max(find(all, "PLAINTEXT"), 0)
	for _, setting := range []string{"security.inter.broker.protocol", "inter.broker.listener.name"} {
		if name := strings.ToUpper(s.get(setting)); name != "" {
			if i = find(all, name); i < 0 {
				return s.errorf(setting, "is %s, and listeners has none of that name", name)
			}
		}
	}
	all[0], all[i] = all[i], all[0]
	return nil
}
