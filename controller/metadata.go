package controller

import (
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// AllBrokers stands in place of a broker's id for the settings that all brokers share.
const AllBrokers = controllercore.AllBrokers

// Metadata is one broker's view of the cluster at one moment. It never changes,
// and all that is reached through it is shared: treat it as read-only.
type Metadata struct {
	// ClusterID is empty until the broker is ready.
	ClusterID string
	// Format is the store's, which [RaiseFormat] raises. It is zero until the broker is ready.
	Format int
	// Restored is set while the store is known to have gone back, until [Node.ConfirmRestore].
	Restored bool
	// Controller is always among Brokers, or [brokerkit.NoBroker] until the broker is ready.
	Controller      brokerkit.BrokerID
	ControllerEpoch int32
	// Brokers holds the live brokers, in order of id.
	Brokers []Broker
	// Down holds, likewise, those that are down and neither retired nor unregistered. It needs format 2.
	Down []Broker
	// Retired holds, in order, the ids that [Node.RetireBroker] has taken out for good.
	Retired []brokerkit.BrokerID

	image controllercore.Image
}

// Broker is a broker as it last registered.
type Broker struct {
	ID brokerkit.BrokerID
	// Addr is the host and port that it advertises.
	Addr string
	Rack string
	// Listeners holds its further addresses, by name.
	Listeners map[string]string
	// Epoch rises each time it registers.
	Epoch int64
	// ShuttingDown is set once it has asked to hand its leaderships over.
	ShuttingDown bool
	// DiskFull is set while it has no room for records.
	DiskFull bool
}

// Topic is a topic and the state of its partitions.
type Topic struct {
	Name string
	ID   brokerkit.TopicID
	// Settings holds its overrides.
	Settings map[string]string
	// Partitions is indexed by partition number. One that has Adding or Removing
	// replicas is being reassigned.
	Partitions []brokerkit.PartitionState
	// Import is nil unless the topic is or was imported from another cluster.
	Import *brokerkit.ImportState
}

func newMetadata(image *controllercore.Image) *Metadata {
	m := &Metadata{
		ClusterID:       image.ClusterID,
		Format:          image.Format,
		Restored:        image.Restored,
		Controller:      image.Controller,
		ControllerEpoch: image.Offset.Epoch,
		Retired:         image.Retired,
		image:           *image,
	}
	for _, b := range image.Brokers {
		m.Brokers = append(m.Brokers, Broker(b))
	}
	for _, b := range image.Down {
		m.Down = append(m.Down, Broker(b))
	}
	return m
}

// Broker returns the live broker with that id.
func (m *Metadata) Broker(id brokerkit.BrokerID) (Broker, bool) {
	for _, b := range m.Brokers {
		if b.ID == id {
			return b, true
		}
	}
	return Broker{}, false
}

// Topic returns the topic of that name.
func (m *Metadata) Topic(name string) (*Topic, bool) {
	t, ok := m.image.Topics[name]
	return (*Topic)(t), ok
}

// TopicByID returns the topic with that id.
func (m *Metadata) TopicByID(id brokerkit.TopicID) (*Topic, bool) {
	return m.Topic(m.image.Names[id])
}

// Topics returns every topic, in order of name.
func (m *Metadata) Topics() []*Topic {
	topics := make([]*Topic, 0, len(m.image.Topics))
	for _, name := range m.TopicNames() {
		topics = append(topics, (*Topic)(m.image.Topics[name]))
	}
	return topics
}

// TopicNames returns every topic's name, in order. They are sorted again only after a topic is created or deleted.
func (m *Metadata) TopicNames() []string { return m.image.SortedNames() }

// topicsMissingFrom returns, sorted, the names of m's topics whose ids are not in later.
func (m *Metadata) topicsMissingFrom(later *Metadata) (names []string) {
	for id, name := range m.image.Names {
		if _, exists := later.image.Names[id]; !exists {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Partition returns the state of one partition.
func (m *Metadata) Partition(tp brokerkit.TopicPartition) (brokerkit.PartitionState, bool) {
	t, ok := m.image.Topics[tp.Topic]
	if !ok || tp.Partition < 0 || int(tp.Partition) >= len(t.Partitions) {
		return brokerkit.PartitionState{}, false
	}
	return t.Partitions[tp.Partition], true
}

// Leader returns the live broker that leads a partition. Its error is
// [ErrUnknownTopic] or [ErrNoLeader].
func (m *Metadata) Leader(tp brokerkit.TopicPartition) (Broker, error) {
	state, ok := m.Partition(tp)
	if !ok {
		return Broker{}, fmt.Errorf("controller: %s: %w", tp, ErrUnknownTopic)
	}
	leader, ok := m.Broker(state.Leader)
	if !ok {
		return Broker{}, fmt.Errorf("controller: %s: %w", tp, ErrNoLeader)
	}
	return leader, nil
}

// GroupSettings returns a group's overrides. A group can have them whether or not it exists.
func (m *Metadata) GroupSettings(group string) map[string]string {
	return m.image.GroupSettings[group]
}

// GroupsWithSettings returns, in order, the groups that have overrides.
func (m *Metadata) GroupsWithSettings() []string {
	return slices.Sorted(maps.Keys(m.image.GroupSettings))
}

// BrokerSettings returns the settings changed at run time for one broker alone,
// or for [AllBrokers]. The former take precedence.
func (m *Metadata) BrokerSettings(id brokerkit.BrokerID) map[string]string {
	return m.image.Settings[id]
}
