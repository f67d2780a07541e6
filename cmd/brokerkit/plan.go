package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A plan is a broker to start, translated from Kafka's settings.
type plan struct {
	broker.Config
	storeURL string
	// hasQuorum is set if the settings were written for one of several KRaft nodes.
	hasQuorum bool
	// ignored names the settings that we do not have.
	ignored []string
}

// kafkaSettings holds the settings that are still to be translated.
type kafkaSettings map[string]string

// take removes the named settings, and returns the first that has a value.
func (s kafkaSettings) take(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, s[name])
		delete(s, name)
	}
	return value
}

// newPlan translates values. A file written for Kafka has many settings that we
// lack, so those are only listed; one that was typed for us is an error.
func newPlan(values map[string]string, typed map[string]bool) (*plan, error) {
	s, p := kafkaSettings(maps.Clone(values)), &plan{}
	if id := s.take("node.id", "broker.id"); id != "" {
		n, err := strconv.ParseUint(id, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("node.id or broker.id is %q, and must be a number from 0 up", id)
		}
		p.ID = brokerkit.BrokerID(n)
	}
	dirs := splitList(s.take("log.dirs", "log.dir"))
	if len(dirs) > 1 {
		return nil, fmt.Errorf("log.dirs lists %d directories, and a broker has one", len(dirs))
	}
	p.Dir, p.Rack = strings.Join(dirs, ""), s.take("broker.rack")
	if connect := s.take("zookeeper.connect"); connect != "" {
		p.storeURL = "zk://" + connect
	}
	s.take("process.roles")
	p.hasQuorum = len(splitList(s.take("controller.quorum.voters", "controller.quorum.bootstrap.servers"))) > 1
	if s.take("authorizer.class.name") != "" {
		return nil, errors.New("authorizer.class.name is set, and brokerkit would let every client do everything")
	}
	if err := p.takeListeners(s); err != nil {
		return nil, err
	}

	p.Settings = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		if known, hint := settings.LookUpBroker(name); known || typed[name] {
			p.Settings[name] = s[name]
		} else {
			p.ignored = append(p.ignored, name+hint)
		}
	}
	return p, settings.CheckBroker(p.Settings)
}

func (p *plan) takeListeners(s kafkaSettings) (err error) {
	l := listeners{controllers: splitList(strings.ToUpper(s.take("controller.listener.names"))), protocols: map[string]string{}}
	for _, pair := range splitList(strings.ToUpper(s.take("listener.security.protocol.map"))) {
		name, protocol, _ := strings.Cut(pair, ":")
		l.protocols[strings.TrimSpace(name)] = strings.TrimSpace(protocol)
	}
	s.take("inter.broker.listener.name")
	if p.Listen, err = l.address("listeners", s.take("listeners")); err != nil {
		return err
	}
	if strings.HasPrefix(p.Listen, ":") {
		p.Listen = "0.0.0.0" + p.Listen // which is what Kafka means by no host
	}
	if p.Advertise, err = l.address("advertised.listeners", s.take("advertised.listeners")); strings.HasPrefix(p.Advertise, ":") {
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
func (l listeners) address(setting, list string) (addr string, err error) {
	for _, listener := range splitList(list) {
		name, hostPort, ok := strings.Cut(listener, "://")
		name = strings.ToUpper(name)
		switch protocol := cmp.Or(l.protocols[name], name); {
		case !ok:
			return "", fmt.Errorf("%s has %q, which is not NAME://HOST:PORT", setting, listener)
		case slices.Contains(l.controllers, name):
		case protocol != "PLAINTEXT":
			return "", fmt.Errorf("%s has %q, and brokerkit serves only PLAINTEXT", setting, listener)
		case addr != "":
			return "", fmt.Errorf("%s has more than one listener for clients, and a broker has one", setting)
		default:
			addr = hostPort
		}
	}
	return addr, nil
}
