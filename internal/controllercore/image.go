package controllercore

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
)

// AllBrokers keys the settings that every broker shares.
const AllBrokers = brokerkit.NoBroker

// Caller names one registration of a broker.
type Caller struct {
	ID    brokerkit.BrokerID `json:"id"`
	Epoch int64              `json:"epoch"`
}

// Broker is a broker that the controller takes to be alive.
type Broker struct {
	ID           brokerkit.BrokerID `json:"id"`
	Addr         string             `json:"addr"`
	Rack         string             `json:"rack,omitempty"`
	Listeners    map[string]string  `json:"listeners,omitempty"`
	Epoch        int64              `json:"epoch"`
	ShuttingDown bool               `json:"shutting_down,omitempty"`
	DiskFull     bool               `json:"disk_full,omitempty"`
}

// Topic is a topic with its partitions: all of them in an [Image], and those
// that changed, in order, in a [Delta].
type Topic struct {
	Name       string                     `json:"name"`
	ID         brokerkit.TopicID          `json:"id"`
	Settings   map[string]string          `json:"settings,omitempty"`
	Partitions []brokerkit.PartitionState `json:"partitions,omitempty"`
	Import     *brokerkit.ImportState     `json:"import,omitempty"`
}

// Header is the part of the metadata that is small enough to repeat in every delta.
type Header struct {
	Offset     StreamOffset                             `json:"position"`
	Stamp      Stamp                                    `json:"stamp,omitzero"`
	Restored   bool                                     `json:"restored,omitzero"`
	ClusterID  string                                   `json:"cluster_id"`
	Format     int                                      `json:"format"`
	Controller brokerkit.BrokerID                       `json:"controller"`
	Brokers    []Broker                                 `json:"brokers"` // by id
	Settings   map[brokerkit.BrokerID]map[string]string `json:"settings,omitempty"`
	Retired    []brokerkit.BrokerID                     `json:"retired,omitempty"`
	// Down holds, by id, the dead brokers that are neither retired nor unregistered. It is empty
	// before [BalanceFormat].
	Down []Broker `json:"down,omitempty"`
	// MoveRate is as in [brokerkit.Update].
	MoveRate int64 `json:"move_rate,omitempty"`
}

// Delta is one step of the metadata stream. It is immutable.
type Delta struct {
	Header
	// Full is set if the delta stands alone, replacing all that came before.
	Full bool `json:"full,omitempty"`
	// Deleted is applied before Topics, which may use a name again.
	Deleted []string `json:"deleted,omitempty"`
	// Topics is in order of name.
	Topics []*Topic `json:"topics,omitempty"`
	// Removals holds the whole sorted list of each broker whose list changed.
	Removals map[brokerkit.BrokerID][]brokerkit.Removal `json:"removals,omitempty"`
	// ACLs, unless nil, holds all the rules.
	ACLs []brokerkit.ACL `json:"acls,omitzero"`
	// Credentials holds, by key, those that changed. One that was removed is nil.
	Credentials map[string]*Credential `json:"credentials,omitempty"`
	// GroupSettings holds all the overrides of each group whose overrides changed.
	GroupSettings map[string]map[string]string `json:"group_settings,omitempty"`
	// Quotas holds all the quotas of each entity whose quotas changed, in order.
	Quotas []EntityQuotas `json:"quotas,omitempty"`
}

// Image is the metadata that results from applying the deltas so far. It is immutable, and shares
// what did not change with the image before it.
type Image struct {
	Header
	Topics   map[string]*Topic
	Names    map[brokerkit.TopicID]string
	Removals map[brokerkit.BrokerID][]brokerkit.Removal
	ACLs     []brokerkit.ACL
	// MaxImportedProducerID is the highest of any topic's import.
	MaxImportedProducerID int64
	// Credentials is by [CredentialKey].
	Credentials map[string]*Credential
	// GroupSettings holds the overrides of each group that has any.
	GroupSettings map[string]map[string]string
	// Quotas holds those of each entity that has any.
	Quotas map[brokerkit.QuotaEntity]brokerkit.Quotas

	// sortedNames sorts at its first call, and is shared by the images that have the same topics.
	sortedNames func() []string
}

// SortedNames returns the topics' names. The caller must not change them.
func (m *Image) SortedNames() []string {
	if m.sortedNames == nil {
		return nil
	}
	return m.sortedNames()
}

// canApply reports whether d leaves no gap among any topic's partitions, and gives no id or name to
// two topics. A controller's deltas always pass; a corrupt one must not reach apply.
func (m *Image) canApply(d *Delta) bool {
	if d.Full {
		m = &Image{}
	}
	seen := make(map[brokerkit.TopicID]bool, len(d.Topics))
	for i, t := range d.Topics {
		if t == nil || seen[t.ID] || i > 0 && t.Name <= d.Topics[i-1].Name {
			return false
		}
		seen[t.ID] = true
		count := 0
		if name, known := m.Names[t.ID]; known && name == t.Name {
			count = len(m.Topics[name].Partitions)
		} else if known || m.Topics[t.Name] != nil && !slices.Contains(d.Deleted, t.Name) {
			return false
		}
		for _, p := range t.Partitions {
			if p.Topic != t.Name || p.Partition < 0 || int(p.Partition) > count {
				return false
			}
			count = max(count, int(p.Partition)+1)
		}
	}
	return true
}

// apply returns the image that follows m, which may be nil if d is full.
func (m *Image) apply(d *Delta) *Image {
	if d.Full {
		m = &Image{
			Topics:   map[string]*Topic{},
			Names:    map[brokerkit.TopicID]string{},
			Removals: map[brokerkit.BrokerID][]brokerkit.Removal{},
		}
	}
	next := &Image{Header: d.Header, Topics: m.Topics, Names: m.Names, Removals: maps.Clone(m.Removals), ACLs: m.ACLs}
	next.MaxImportedProducerID = m.MaxImportedProducerID
	next.sortedNames = m.sortedNames
	if d.ACLs != nil {
		next.ACLs = d.ACLs
	}
	next.Credentials = withChanges(m.Credentials, d.Credentials, func(c *Credential) bool { return c == nil })
	next.GroupSettings = withChanges(m.GroupSettings, d.GroupSettings, isEmpty)
	next.Quotas = withQuotaChanges(m.Quotas, d.Quotas)
	maps.Copy(next.Removals, d.Removals)
	if len(d.Deleted)+len(d.Topics) == 0 {
		return next
	}
	next.Topics = maps.Clone(m.Topics)
	next.Names = maps.Clone(m.Names)
	for _, name := range d.Deleted {
		if old := next.Topics[name]; old != nil && !slices.ContainsFunc(d.Topics, func(t *Topic) bool { return t.ID == old.ID }) {
			delete(next.Names, old.ID)
			delete(next.Topics, name)
		}
	}
	for _, change := range d.Topics {
		t := &Topic{Name: change.Name, ID: change.ID, Settings: change.Settings, Import: change.Import}
		if t.Import != nil {
			next.MaxImportedProducerID = max(next.MaxImportedProducerID, t.Import.MaxProducerID)
		}
		if old := next.Topics[t.Name]; old != nil && old.ID == t.ID {
			t.Partitions = slices.Clone(old.Partitions)
		}
		for _, p := range change.Partitions {
			if int(p.Partition) == len(t.Partitions) {
				t.Partitions = append(t.Partitions, p)
			} else {
				t.Partitions[p.Partition] = p
			}
		}
		next.Topics[t.Name] = t
		next.Names[t.ID] = t.Name
	}
	if names := next.Names; len(d.Deleted) > 0 || len(names) != len(m.Names) {
		next.sortedNames = sync.OnceValue(func() []string { return slices.Sorted(maps.Values(names)) })
	}
	return next
}

// withChanges returns what old becomes, and leaves old as it is.
func withChanges[K comparable, V *Credential | map[string]string | brokerkit.Quotas](old, changes map[K]V, removes func(V) bool) map[K]V {
	if len(changes) == 0 {
		return old
	}
	next := make(map[K]V, len(old)+len(changes))
	maps.Copy(next, old)
	maps.Copy(next, changes)
	maps.DeleteFunc(next, func(_ K, v V) bool { return removes(v) })
	return next
}

// fullDelta returns the image as one delta.
func (m *Image) fullDelta() *Delta {
	d := &Delta{Header: m.Header, Full: true, Removals: m.Removals, ACLs: m.ACLs, Credentials: m.Credentials, GroupSettings: m.GroupSettings}
	d.Quotas = listQuotas(m.Quotas, sortedEntities(m.Quotas))
	for _, name := range m.SortedNames() {
		d.Topics = append(d.Topics, m.Topics[name])
	}
	return d
}

// forBroker returns d without the removals of brokers other than id.
func (d *Delta) forBroker(id brokerkit.BrokerID) *Delta {
	own := *d
	own.Removals = nil
	if list, changed := d.Removals[id]; changed {
		own.Removals = map[brokerkit.BrokerID][]brokerkit.Removal{id: list}
	}
	return &own
}

func compareRemovals(a, b brokerkit.Removal) int {
	return cmp.Or(a.Compare(b.TopicPartition), bytes.Compare(a.TopicID[:], b.TopicID[:]))
}

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
