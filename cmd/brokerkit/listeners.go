package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

func (p *plan) takeListeners(s *source) (err error) {
	l := listeners{controllers: splitList(strings.ToUpper(s.Take("controller.listener.names"))), protocols: map[string]string{}}
	for _, pair := range splitList(strings.ToUpper(s.Take("listener.security.protocol.map"))) {
		name, protocol, _ := strings.Cut(pair, ":")
		l.protocols[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	s.Take("inter.broker.listener.name")
	if p.Listen, err = l.address(s, "listeners"); err != nil {
		return err
	}
	if strings.HasPrefix(p.Listen, ":") {
		p.Listen = "0.0.0.0" + p.Listen // which is what Kafka means by no host
	}
	if p.Advertise, err = l.address(s, "advertised.listeners"); strings.HasPrefix(p.Advertise, ":") {
		p.Advertise = ""
	}
	return err
}

// listeners holds what Kafka's settings say about each listener's name.
type listeners struct {
	controllers []string
	protocols   map[string]string
}

// address returns the HOST:PORT of the one listener in a list that is for clients.
func (l listeners) address(s *source, setting string) (addr string, err error) {
	for _, listener := range splitList(s.Take(setting)) {
		name, hostPort, ok := strings.Cut(listener, "://")
		name = strings.ToUpper(name)
		switch protocol := cmp.Or(l.protocols[name], name); {
		case !ok || !isHostPort(hostPort):
			return "", s.Blame(setting, fmt.Errorf("has %q, which is not NAME://HOST:PORT", listener))
		case slices.Contains(l.controllers, name):
		case protocol != "PLAINTEXT":
			return "", s.Blame(setting, fmt.Errorf("has %q, and brokerkit serves only PLAINTEXT", listener))
		case addr != "":
			return "", s.Blame(setting, errors.New("has more than one listener for clients, and a broker has one"))
		default:
			addr = hostPort
		}
	}
	return addr, nil
}
