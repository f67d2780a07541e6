package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A serveConfig is all that serve needs to start a broker, translated from Kafka's settings:
//
//  1. A [source] merges the properties file, the KAFKA_* variables and --set.
//  2. Each step of translate takes the settings that it understands: the directory, the id and the store
//     here, and listeners and security in package access.
//  3. What nobody has taken goes to the broker, or is ignored with a warning, or is refused.
type serveConfig struct {
	broker.Config
	storeURL string
	access   *access.Access
	// files holds the files that were read, which the reloader watches.
	files fileDigests
	// metrics is the address on which to serve metrics, or empty.
	metrics string
	// metricsNames is set if metrics may name topics and groups even though the broker has security.
	metricsNames bool
	// variables names the environment variables that gave settings.
	variables []string
	// ignored names the given settings that brokerkit does not have.
	ignored []string
	// inferredReplicas is set if default.replication.factor was copied from
	// offsets.topic.replication.factor.
	inferredReplicas bool
	// defaultID is set if nothing gave the broker an id.
	defaultID bool
}

// newServeConfig combines the file, if there is one, with the environment and the flags that were given.
// Even with an error it returns a plan, which says what files were read.
func newServeConfig(files []string, f *serveFlags, given func(flag string) bool, previous *access.Access) (*serveConfig, error) {
	s, err := newSource(files, ownEnvironment(), f.set)
	p := &serveConfig{storeURL: f.store, metrics: f.metrics, metricsNames: f.metricsNames, files: s.files}
	p.Logger = f.logger
	if err != nil {
		return p, err
	}
	return p, p.translate(s, f, given, previous)
}

func (p *serveConfig) translate(s *source, f *serveFlags, given func(flag string) bool, previous *access.Access) (err error) {
	for flag, name := range map[string]string{"id": "node.id", "dir": "log.dirs", "rack": "broker.rack", "store": "zookeeper.connect"} {
		if given(flag) {
			s.override(name)
		}
	}
	if problems := s.checkValues(); problems != nil {
		return problems
	}
	if p.Dir, err = takeDir(s, f.dir); err != nil {
		return err
	}
	p.Rack = cmp.Or(s.Take("broker.rack"), f.rack)
	p.defaultID = !given("id") && s.Take("node.id") == "" && s.Take("broker.id") == ""
	if p.ID, err = takeID(s, f.id); err != nil {
		return err
	}
	if err := p.takeCluster(s); err != nil {
		return err
	}
	opts := accessOptions(p.storeURL, true)
	opts.Logger = p.Logger
	opts.Previous = previous
	if p.access, err = access.Translate(s, opts); err != nil {
		return err
	}
	p.access.Configure(&p.Config)
	if err := p.takeBrokerSettings(s); err != nil {
		return err
	}
	if given("listen") || p.Listen == "" {
		p.Listen = f.listen
	} else {
		p.Advertise = cmp.Or(p.Advertise, addrIfHostname(p.Listen))
	}
	for i, l := range p.OtherListeners {
		p.OtherListeners[i].Advertise = cmp.Or(l.Advertise, addrIfHostname(l.Listen))
	}
	if given("advertise") {
		p.Advertise = f.advertise
	}
	switch {
	case !access.IsHostPort(p.Listen):
		return fmt.Errorf("--listen is %q, and must be HOST:PORT", p.Listen)
	case p.Advertise != "" && !access.IsHostPort(p.Advertise):
		return fmt.Errorf("--advertise is %q, and must be HOST:PORT", p.Advertise)
	case p.metrics != "" && !access.IsHostPort(p.metrics):
		return fmt.Errorf("--metrics is %q, and must be HOST:PORT", p.metrics)
	case p.Dir == "":
		return errors.New("no data directory: give --dir, or set log.dirs")
	}
	return nil
}

// addrIfHostname returns addr if its host is a name, and nothing if it is an IP address. Kafka advertises
// such a listener by its name, which is what its certificate is for, and not by the address that the name
// resolves to.
func addrIfHostname(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	if _, err := netip.ParseAddr(host); err == nil {
		return ""
	}
	return addr
}

func takeDir(s *source, flag string) (string, error) {
	dir, err := cli.ExpandPath(strings.Join(splitList(s.takeAny("log.dirs")), ""))
	if err != nil {
		return "", s.SettingError("log.dirs", fmt.Errorf("is unusable: %w", err))
	}
	return cmp.Or(dir, flag), nil
}

func takeID(s *source, flag int32) (brokerkit.BrokerID, error) {
	node, old := s.Take("node.id"), s.Take("broker.id")
	switch {
	case flag < 0:
		return 0, fmt.Errorf("--id is %d, and must not be negative", flag)
	case node != "" && old != "" && node != old:
		return 0, s.SettingError("broker.id", fmt.Errorf("is %s, and must be the same as node.id, which is %s", old, node))
	case node == "" && old == "":
		return brokerkit.BrokerID(flag), nil
	}
	id, err := strconv.ParseInt(cmp.Or(node, old), 10, 32)
	return brokerkit.BrokerID(id), err
}

// takeCluster takes the settings that say which cluster the broker is in. It refuses those that describe a
// KRaft cluster when no store is given, since the broker would then run alone.
func (p *serveConfig) takeCluster(s *source) error {
	if connect := s.Take("zookeeper.connect"); connect != "" {
		p.storeURL = "zk://" + connect
		if _, err := parseStoreURL(p.storeURL); err != nil {
			return s.SettingError("zookeeper.connect", errors.New("must be HOST:PORT[,...][/ROOT]"))
		}
	}
	if err := checkStoreURL(p.storeURL); err != nil {
		return err
	}
	const alone = "so this is one node of a KRaft cluster, and it would run alone: give --store"
	roles := s.Take("process.roles")
	switch {
	case roles != "" && !strings.Contains(roles, "broker"):
		return s.SettingError("process.roles", errors.New("must include broker; for a node that only votes, see 'brokerkit store run'"))
	case roles != "" && !strings.Contains(roles, "controller") && p.storeURL == "":
		return s.SettingError("process.roles", errors.New("lacks controller, "+alone))
	}
	for _, name := range settings.Names("controller.quorum.voters") {
		if len(splitList(s.Take(name))) > 1 && p.storeURL == "" {
			return s.SettingError(name, errors.New("lists several controllers, "+alone))
		}
	}
	return nil
}

func checkStoreURL(text string) (err error) {
	if strings.HasPrefix(text, raftScheme) {
		_, err = parseRaftURL(text)
	} else if text != "" {
		_, err = parseStoreURL(text)
	}
	return err
}

// takeBrokerSettings gives the broker the remaining settings that it supports. A file written for Kafka
// has many that brokerkit lacks, so those are only listed in a warning. An unknown one in --set is an
// error.
func (p *serveConfig) takeBrokerSettings(s *source) error {
	var problems cli.Errors
	p.Settings = map[string]string{}
	for _, prop := range s.remaining() {
		switch verdict, reason := settings.Review(prop.key, prop.value); {
		case verdict == settings.Accepted:
			p.Settings[prop.key] = prop.value
		case verdict == settings.Ignored:
			p.ignored = append(p.ignored, prop.key)
		case verdict == settings.Refused || prop.fromFlag():
			problems = append(problems, s.SettingError(prop.key, reason))
		case prop.variable != "":
			p.ignored = append(p.ignored, prop.where())
		case prop.value == "": // a bare word may be part of a password that has slipped off its line
			p.ignored = append(p.ignored, fmt.Sprintf("line %d (it has no value)", prop.line))
		default:
			p.ignored = append(p.ignored, fmt.Sprintf("%s (line %d: it %v)", prop.key, prop.line, reason))
		}
	}
	for _, name := range s.Names() {
		if prop := s.given[name]; prop.variable != "" && (s.taken[name] || p.Settings[name] != "") {
			p.variables = append(p.variables, prop.variable)
		}
	}
	const scheduler = "log.flush.scheduler.interval.ms"
	if t := settings.ForTopic(nil, p.Settings); s.Take(scheduler) != "" && t.FlushMessages > 1 && t.FlushInterval == settings.Forever {
		problems = append(problems, s.SettingError(scheduler, errors.New("is not supported, and without it records could stay unsynced for ever: set log.flush.interval.ms")))
	}
	if err := settings.ForGroups(p.Settings).CheckAssignors(); err != nil {
		problems = append(problems, s.SettingError("group.consumer.assignors", err))
	}
	if problems != nil {
		return problems
	}
	// Kafka's default.replication.factor is 1, so a file for a cluster of fewer than three brokers usually
	// lowers only the offsets topic's. Our default in a cluster is higher, and must be lowered with it.
	const replicas, offsetReplicas = "default.replication.factor", "offsets.topic.replication.factor"
	if p.storeURL != "" && p.Settings[replicas] == "" && !s.given[offsetReplicas].fromFlag() && settings.ForBroker(p.Settings).OffsetsReplicationFactor < 3 {
		p.Settings[replicas] = p.Settings[offsetReplicas]
		p.inferredReplicas = true
	}
	return settings.CheckBroker(p.Settings)
}

func (p *serveConfig) warn() {
	if len(p.variables) > 0 {
		p.Logger.Info("taking settings from the environment", "variables", strings.Join(slices.Compact(slices.Sorted(slices.Values(p.variables))), ", "))
	}
	logWarnings(p.Logger, p.access)
	if len(p.ignored) > 0 {
		p.Logger.Warn("ignoring settings that brokerkit does not have", "settings", strings.Join(p.ignored, ", "))
	}
	if p.defaultID && p.storeURL != "" {
		p.Logger.Warn("no id is given, so this joins the cluster as broker 0: give each broker its own with --id or node.id")
	}
	if p.inferredReplicas {
		p.Logger.Warn("default.replication.factor is not set, so it follows offsets.topic.replication.factor", "replicas", p.Settings["default.replication.factor"])
	}
}
