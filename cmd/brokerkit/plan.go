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

// A plan is a broker to start, translated from Kafka's settings.
type plan struct {
	broker.Config
	storeURL string
	access   *access.Access
	// files holds those that were read for it.
	files fileSet
	// metrics is where to serve them, if anywhere.
	metrics string
	// metricsNames is set if they may name topics and groups, whatever the listeners hide.
	metricsNames bool
	// variables names those of the environment that gave settings.
	variables []string
	// ignored names the settings that we do not have.
	ignored []string
	// inferredReplicas is set if default.replication.factor comes from that of the offsets.
	inferredReplicas bool
}

// newPlan combines the file, if there is one, with the environment and the flags that were given.
// Even with an error it returns a plan, which says what files were read.
func newPlan(files []string, f *serveFlags, given func(flag string) bool, previous *access.Access) (*plan, error) {
	s, err := newSource(files, ownEnvironment(), f.set)
	p := &plan{storeURL: f.store, metrics: f.metrics, metricsNames: f.metricsNames, files: s.files}
	p.Logger = f.logger
	if err != nil {
		return p, err
	}
	return p, p.translate(s, f, given, previous)
}

func (p *plan) translate(s *source, f *serveFlags, given func(flag string) bool, previous *access.Access) (err error) {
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
	if err := p.takeRest(s); err != nil {
		return err
	}
	if given("listen") || p.Listen == "" {
		p.Listen = f.listen
	} else {
		p.Advertise = cmp.Or(p.Advertise, ifNamed(p.Listen))
	}
	for i, l := range p.OtherListeners {
		p.OtherListeners[i].Advertise = cmp.Or(l.Advertise, ifNamed(l.Listen))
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

// ifNamed returns an address if its host is a name. Kafka advertises such a listener by that name,
// which is what its certificate is for, and not by the address that it resolves to.
func ifNamed(addr string) string {
	host, _, _ := net.SplitHostPort(addr)
	if _, err := netip.ParseAddr(host); err == nil {
		return ""
	}
	return addr
}

func takeDir(s *source, flag string) (string, error) {
	dir, err := cli.ExpandPath(strings.Join(splitList(s.takeAny("log.dirs")), ""))
	if err != nil {
		return "", s.Blame("log.dirs", fmt.Errorf("is unusable: %w", err))
	}
	return cmp.Or(dir, flag), nil
}

func takeID(s *source, flag int32) (brokerkit.BrokerID, error) {
	node, old := s.Take("node.id"), s.Take("broker.id")
	switch {
	case flag < 0:
		return 0, fmt.Errorf("--id is %d, and must not be negative", flag)
	case node != "" && old != "" && node != old:
		return 0, s.Blame("broker.id", fmt.Errorf("is %s, and must be the same as node.id, which is %s", old, node))
	case node == "" && old == "":
		return brokerkit.BrokerID(flag), nil
	}
	id, err := strconv.ParseInt(cmp.Or(node, old), 10, 32)
	return brokerkit.BrokerID(id), err
}

// takeCluster keeps a broker that was meant for a cluster from running alone.
func (p *plan) takeCluster(s *source) error {
	if connect := s.Take("zookeeper.connect"); connect != "" {
		p.storeURL = "zk://" + connect
		if _, err := parseStoreURL(p.storeURL); err != nil {
			return s.Blame("zookeeper.connect", errors.New("must be HOST:PORT[,...][/ROOT]"))
		}
	}
	if err := checkStoreURL(p.storeURL); err != nil {
		return err
	}
	const alone = "so this is one node of a KRaft cluster, and it would run alone: give --store"
	roles := s.Take("process.roles")
	switch {
	case roles != "" && !strings.Contains(roles, "broker"):
		return s.Blame("process.roles", errors.New("must include broker; for a node that only votes, see 'brokerkit store run'"))
	case roles != "" && !strings.Contains(roles, "controller") && p.storeURL == "":
		return s.Blame("process.roles", errors.New("lacks controller, "+alone))
	}
	for _, name := range settings.Names("controller.quorum.voters") {
		if len(splitList(s.Take(name))) > 1 && p.storeURL == "" {
			return s.Blame(name, errors.New("lists several controllers, "+alone))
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

// takeRest hands the broker what is its own. A file written for Kafka has many settings
// that we lack, so those are only listed. An unknown one that was typed for us is an error.
func (p *plan) takeRest(s *source) error {
	var problems cli.Errors
	p.Settings = map[string]string{}
	for _, prop := range s.remaining() {
		switch verdict, reason := settings.Review(prop.key, prop.value); {
		case verdict == settings.Accepted:
			p.Settings[prop.key] = prop.value
		case verdict == settings.Ignored:
			p.ignored = append(p.ignored, prop.key)
		case verdict == settings.Refused || prop.fromFlag():
			problems = append(problems, s.Blame(prop.key, reason))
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
		problems = append(problems, s.Blame(scheduler, errors.New("is not supported, and without it records could stay unsynced for ever: set log.flush.interval.ms")))
	}
	if problems != nil {
		return problems
	}
	// Kafka's default is one replica, so a file for a small cluster lowers only that of the offsets.
	const replicas, offsetReplicas = "default.replication.factor", "offsets.topic.replication.factor"
	if p.storeURL != "" && p.Settings[replicas] == "" && !s.given[offsetReplicas].fromFlag() && settings.ForBroker(p.Settings).OffsetsReplicationFactor < 3 {
		p.Settings[replicas] = p.Settings[offsetReplicas]
		p.inferredReplicas = true
	}
	return settings.CheckBroker(p.Settings)
}

func (p *plan) warn() {
	if len(p.variables) > 0 {
		p.Logger.Info("taking settings from the environment", "variables", strings.Join(slices.Compact(slices.Sorted(slices.Values(p.variables))), ", "))
	}
	warnOf(p.Logger, p.access)
	if len(p.ignored) > 0 {
		p.Logger.Warn("ignoring settings that brokerkit does not have", "settings", strings.Join(p.ignored, ", "))
	}
	if p.inferredReplicas {
		p.Logger.Warn("default.replication.factor is not set, so it follows offsets.topic.replication.factor", "replicas", p.Settings["default.replication.factor"])
	}
}
