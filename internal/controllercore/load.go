package controllercore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"path"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// LoadedKeys returns the single keys that [Load] needs, given the children of the [LoadedDirs].
func LoadedKeys(keys map[string][]byte) []string {
	further := []string{producerIDStateKey, StoreVersionKey, termHistoryKey, RestoredKey, balanceKey}
	for key, value := range keys {
		if path.Dir(key) != topicStateDir {
			continue
		}
		if t, err := decodeTopic(path.Base(key), value); err == nil { // otherwise Load reports it
			for i := range t.Partitions {
				further = append(further, partitionKey(t.name, i))
			}
		}
	}
	return further
}

// Load begins a term from the store's keys, and acts on all that happened while
// there was no controller. It fails rather than guess at a record under /state.
func Load(cfg Config, now time.Time, keys map[string][]byte) (*Core, error) {
	c := newCore(cfg, now)
	sorted := sortedKeys(keys)
	for _, dir := range []string{brokerStateDir, settingsStateDir, topicStateDir, pendingDeletionDir, aclStateDir, CredentialsDir, groupSettingsStateDir, quotasStateDir, path.Dir(producerIDStateKey)} {
		for _, key := range sorted {
			if path.Dir(key) != dir {
				continue
			}
			if err := c.loadRecord(key, keys); err != nil {
				return nil, fmt.Errorf("%s cannot be read: %w", key, err)
			}
		}
	}
	c.loadHistory(keys)
	c.configureBalancer(now)
	c.loadRestore(now, keys)
	c.reconcile(now, keys)
	c.holdDeletions()
	c.resumeLeaderReturns(now)
	return c, nil
}

func newCore(cfg Config, now time.Time) *Core {
	if cfg.NewTopicID == nil {
		cfg.NewTopicID = brokerkit.NewTopicID
	}
	if cfg.Place == nil {
		cfg.Place = Spread
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c := &Core{
		cfg:                 cfg,
		staticSettings:      settings.ForBroker(cfg.Settings),
		staticGroupSettings: settings.ForGroups(cfg.Settings),
		log:                 cfg.Logger,
		brokers:             map[brokerkit.BrokerID]*broker{},
		settings:            map[brokerkit.BrokerID]map[string]string{},
		groupSettings:       map[string]map[string]string{},
		topics:              map[string]*topic{},
		byID:                map[brokerkit.TopicID]*topic{},
		byCollisionKey:      map[string]*topic{},
		pendingDeletions:    map[string]*pendingDeletion{},
		acls:                map[string]brokerkit.ACL{},
		credentials:         map[string]*Credential{},
		quotas:              map[brokerkit.QuotaEntity]brokerkit.Quotas{},
		quotaEntitiesByUser: map[string]int{},
		brokerLoads:         map[brokerkit.BrokerID]brokerLoad{},
		removals:            map[brokerkit.BrokerID]map[brokerkit.Removal]bool{},
		operatorKeys:        map[string][]byte{},
		reportDeadlines:     map[*partition]time.Time{},
		unassigned:          map[string]map[brokerkit.TopicID]holders{},
		listedLogs:          map[brokerkit.BrokerID]bool{},
		balancer:            balancer{moving: map[*partition]int64{}},
		termStart:           now,
		streamEnd:           StreamOffset{Epoch: cfg.Epoch},
		stamp:               Stamp{Term: cmp.Or(cfg.TermID, now.UnixNano()), Time: now.UnixMilli()},
		dirty:               newDirtyState(),
	}
	if c.staticSettings.AutoLeaderRebalance {
		c.nextLeaderCheck = now.Add(c.staticSettings.LeaderCheckInterval)
	}
	return c
}

func (c *Core) loadRecord(key string, keys map[string][]byte) error {
	value := keys[key]
	switch dir, name := path.Dir(key), path.Base(key); {
	case dir == brokerStateDir:
		return c.loadBroker(name, value)
	case dir == settingsStateDir:
		id, err := parseBrokerName(name)
		if err == nil {
			c.settings[id], err = decodeSettings(value)
			c.dirty.settingsMirrors[id] = true
		}
		return err
	case dir == topicStateDir:
		return c.loadTopic(name, value, keys)
	case dir == pendingDeletionDir:
		return c.loadPendingDeletion(key, value)
	case dir == aclStateDir:
		return c.loadACL(key, value)
	case dir == CredentialsDir:
		return c.loadCredential(key, value)
	case dir == groupSettingsStateDir:
		return c.loadGroupSettings(key, value)
	case dir == quotasStateDir:
		return c.loadQuotas(key, value)
	case key == producerIDStateKey:
		return c.loadProducerIDs(value)
	case key == balanceKey:
		return decode(value, stateVersion, &c.balancer.balanceRecord)
	}
	return nil
}

func (c *Core) loadBroker(name string, value []byte) error {
	id, err := parseBrokerName(name)
	if err != nil || id == AllBrokers {
		return fmt.Errorf("%q is not a broker id", name)
	}
	c.brokers[id] = &broker{}
	return decode(value, stateVersion, &c.brokers[id].brokerRecord)
}

func (c *Core) loadProducerIDs(value []byte) error {
	var doc producerIDDoc
	if err := decode(value, stateVersion, &doc); err != nil {
		return err
	}
	if doc.End <= 0 || doc.End > math.MaxInt64/2 {
		return fmt.Errorf("its block ends at %d", doc.End)
	}
	c.nextProducerID = max(c.nextProducerID, doc.End+1)
	return nil
}

func decodeTopic(name string, value []byte) (*topic, error) {
	t := &topic{name: name}
	if err := errors.Join(topicname.Check(name), decode(value, stateVersion, &t.topicRecord)); err != nil {
		return nil, err
	}
	if t.ID == (brokerkit.TopicID{}) {
		return nil, errors.New(`it has no "topic_id"`)
	}
	if t.Partitions < 1 || t.Partitions > MaxPartitionsPerTopic {
		return nil, fmt.Errorf("it counts %d partitions", t.Partitions)
	}
	return t, nil
}

func (c *Core) loadTopic(name string, value []byte, keys map[string][]byte) error {
	t, err := decodeTopic(name, value)
	if err != nil {
		return err
	}
	if other := c.byID[t.ID]; other != nil {
		return fmt.Errorf("it has the id of topic %q", other.name)
	}
	c.addTopic(t)
	c.skipImportedProducerIDs(t)
	c.dirty.topicMirrors[name] = true
	for i := range t.Partitions {
		key := partitionKey(name, i)
		record, err := decodePartition(t.ID, keys[key])
		if err != nil {
			c.log.Error("a partition's state cannot be read, so it stays offline", "key", key, "error", err)
			record = partitionRecord{TopicID: t.ID, Leader: brokerkit.NoBroker}
		}
		p := c.addPartition(t, record)
		p.damaged = err != nil
		c.dropUntrustedELR(p)
	}
	return nil
}

func decodePartition(topic brokerkit.TopicID, value []byte) (partitionRecord, error) {
	var r partitionRecord
	if value == nil {
		return r, errors.New("it is missing")
	}
	if err := decode(value, stateVersion, &r); err != nil {
		return r, err
	}
	if r.TopicID != topic {
		return r, fmt.Errorf("it is of topic id %s, not %s", r.TopicID, topic)
	}
	return r, r.check()
}

func (c *Core) loadPendingDeletion(key string, value []byte) error {
	deletion := new(pendingDeletion)
	if err := decode(value, stateVersion, deletion); err != nil {
		return err
	}
	if key != pendingDeletionKey(deletion.TopicID, deletion.Broker) || topicname.Check(deletion.Topic) != nil || !slices.IsSorted(deletion.Partitions) {
		return errors.New("it is of another topic or broker, or its partitions are out of order")
	}
	if c.byID[deletion.TopicID] != nil { // the deletion was never committed
		c.dirty.pendingDeletions[key] = true
		return nil
	}
	c.pendingDeletions[key] = deletion
	for _, partition := range deletion.Partitions {
		c.setRemoval(deletion.Broker, deletion.removal(partition), !deletion.Held)
	}
	return nil
}

// reconcile compares the stored records with the registrations and the operator keys, and acts on
// what changed while there was no controller.
func (c *Core) reconcile(now time.Time, keys map[string][]byte) {
	// If this broker's own registration has lasted, there was no outage, and a broker whose key is
	// gone has really failed. If it has only just registered, it may be the first back from an
	// outage, so the others get a grace period.
	own, err := DecodeRegistration(c.cfg.ID, keys[BrokerKey(c.cfg.ID)])
	if self := c.brokers[c.cfg.ID]; err != nil || self == nil || self.Epoch != own.Epoch {
		c.graceUntil = now.Add(c.staticSettings.SessionTimeout)
	}
	watched := maps.Clone(keys)
	dirs := WatchedDirs()
	maps.DeleteFunc(watched, func(key string, _ []byte) bool { return !slices.Contains(dirs, path.Dir(key)) })
	for id, b := range c.brokers {
		if b.Dead {
			b.DiedAt = cmp.Or(b.DiedAt, now.UnixMilli()) // an earlier format did not store it
			continue
		}
		if !c.graceUntil.IsZero() && !b.Unheard {
			b.Unheard = true
			c.dirty.brokers[id] = true
		}
		b.liveness = live
		if b.Unheard {
			b.liveness = unheard
		}
		if _, err := DecodeRegistration(id, keys[BrokerKey(id)]); err != nil {
			watched[BrokerKey(id)] = nil
		}
	}
	for key, value := range watched {
		if path.Dir(key) == TopicsDir && len(value) == 0 && c.topics[path.Base(key)] == nil {
			c.dirty.obsoleteKeys[key] = true // left by an interrupted creation or deletion
			delete(watched, key)
		}
	}
	c.Observe(now, watched)
	for p := range c.allPartitions {
		c.updatePartition(now, p, termBegan, func(d *partitionDraft) {
			// The last controller may have given the partition to a broker that had registered
			// again, and died before it stored that registration. If the broker has died too since
			// then, its record shows no change.
			for _, id := range p.ISR {
				if c.liveness(id) == dead {
					d.endRegistration(id, eventDied)
				}
			}
		})
	}
}
