package controllercore

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// The limits on partitions. They bound the size of a stored document and of a full image.
const (
	MaxPartitionsPerRequest = 10_000
	MaxPartitionsPerTopic   = 50_000
	MaxPartitionsPerCluster = 200_000
)

// topicRecord is the stored state of a topic. It is stored after the partitions that it counts, and
// partitions beyond its count are never read. So writing it is what commits a topic's creation or
// growth.
type topicRecord struct {
	Version    int               `json:"version"`
	ID         brokerkit.TopicID `json:"topic_id"`
	Partitions int32             `json:"partitions"`
	Settings   map[string]string `json:"config,omitempty"`
	// CreatedBy and GrownBy are the tokens of the calls that created and last grew the topic. They
	// tell a retry of that call from a different call.
	CreatedBy string `json:"created_by,omitempty"`
	GrownBy   string `json:"grown_by,omitempty"`
	// Import is replaced and never changed, since deltas share it.
	Import *brokerkit.ImportState `json:"import,omitempty"`
}

type topic struct {
	topicRecord
	name       string
	partitions []*partition
}

func (t *topic) result() TopicResult {
	readable := max(slices.IndexFunc(t.partitions, func(p *partition) bool { return !p.damaged }), 0)
	return TopicResult{Name: t.name, ID: t.ID, Partitions: t.Partitions, ReplicationFactor: len(t.partitions[readable].target())}
}

// TopicSpec describes a topic to create. Zero counts select the defaults.
type TopicSpec struct {
	Name              string
	Partitions        int32
	ReplicationFactor int
	Assignment        [][]brokerkit.BrokerID
	Settings          map[string]string
}

// PartitionsSpec describes the growth of a topic to Count partitions.
type PartitionsSpec struct {
	Topic      string
	Count      int32
	Assignment [][]brokerkit.BrokerID
}

// TopicResult is the outcome for one topic.
type TopicResult struct {
	Name              string
	ID                brokerkit.TopicID
	Partitions        int32
	ReplicationFactor int
	Err               error
}

// CreateTopics creates each topic that it can. A call repeated with the same
// token, unless that is empty, succeeds again for the topics it created.
func (c *Core) CreateTopics(_ time.Time, token string, specs []TopicSpec, validateOnly bool) []TopicResult {
	mentions := map[string]int{}
	total := int64(0)
	for _, spec := range specs {
		mentions[spec.Name]++
		total += int64(max(c.partitionsOf(spec), 0))
	}
	results := make([]TopicResult, len(specs))
	for i, spec := range specs {
		var err error
		switch t := c.topics[spec.Name]; {
		case total > MaxPartitionsPerRequest:
			err = tooManyInRequest(total)
		case mentions[spec.Name] > 1:
			err = namedTwice(spec.Name)
		case t != nil && token != "" && t.CreatedBy == token:
			results[i] = t.result()
		default:
			results[i], err = c.createTopic(token, spec, validateOnly)
		}
		if err != nil {
			results[i] = TopicResult{Name: spec.Name, Err: err}
		}
	}
	return results
}

func (c *Core) partitionsOf(spec TopicSpec) int {
	switch {
	case len(spec.Assignment) > 0:
		return len(spec.Assignment)
	case spec.Partitions == 0:
		return int(c.staticSettings.Partitions)
	}
	return int(spec.Partitions)
}

func (c *Core) createTopic(token string, spec TopicSpec, validateOnly bool) (TopicResult, error) {
	if err := c.checkNewName(spec.Name); err != nil {
		return TopicResult{}, err
	}
	if err := c.checkTopicSettings(spec.Name, nil, spec.Settings); err != nil {
		return TopicResult{}, err
	}
	factor := spec.ReplicationFactor
	count := c.partitionsOf(spec)
	switch {
	case len(spec.Assignment) > 0 && (spec.Partitions != 0 || factor != 0):
		return TopicResult{}, refusef(ErrInvalidRequest, "topic %q has an assignment, so it cannot also have a number of partitions or a replication factor", spec.Name)
	case len(spec.Assignment) > 0:
		factor = len(spec.Assignment[0])
	case factor < 0:
		return TopicResult{}, refusef(ErrInvalidReplicationFactor, "the replication factor of topic %q must be at least 1", spec.Name)
	case count < 0:
		return TopicResult{}, refusef(ErrInvalidPartitions, "topic %q must have at least 1 partition", spec.Name)
	case factor == 0:
		factor = c.staticSettings.ReplicationFactor
	}
	assignment, err := c.assign(PlacementRequest{Topic: spec.Name, Partitions: count, ReplicationFactor: factor}, spec.Assignment)
	if err != nil || validateOnly {
		return TopicResult{Name: spec.Name, Partitions: int32(count), ReplicationFactor: factor}, err
	}
	t := &topic{name: spec.Name, topicRecord: topicRecord{
		Version: stateVersion, ID: c.cfg.NewTopicID(), Settings: maps.Clone(spec.Settings), CreatedBy: token,
	}}
	c.addTopic(t)
	delete(c.unassigned, t.name) // the brokers move any old logs of that name aside
	c.appendPartitions(t, assignment)
	c.dirty.topics[t.name] = createdByCall
	c.log.Info("topic created", "topic", t.name, "topic_id", t.ID.String(), "partitions", count, "replication_factor", factor)
	return t.result(), nil
}

func (c *Core) checkNewName(name string) error {
	if err := topicname.Check(name); err != nil {
		return refusef(ErrInvalidTopic, "%v", err)
	}
	if c.topics[name] != nil {
		return refusef(ErrTopicExists, "topic %q already exists", name)
	}
	if err := c.checkNameUnused(name); err != nil {
		return err
	}
	if other := c.byCollisionKey[collisionKey(name)]; other != nil {
		return refusef(ErrInvalidTopic, "topic %q collides with topic %q: metrics do not tell '.' from '_'", name, other.name)
	}
	return nil
}

// collisionKey is equal for names that differ only by '.' and '_', which metrics do not tell apart.
func collisionKey(name string) string { return strings.ReplaceAll(name, ".", "_") }

func (c *Core) addTopic(t *topic) {
	c.topics[t.name] = t
	c.byID[t.ID] = t
	c.byCollisionKey[collisionKey(t.name)] = t
}

func (c *Core) addPartition(t *topic, record partitionRecord) *partition {
	p := &partition{topic: t, index: int32(len(t.partitions))}
	t.partitions = append(t.partitions, p)
	c.partitionCount++
	c.setRecord(p, record)
	return p
}

// appendPartitions adds partitions, each of which must have a replica on an active broker. They are
// empty, so every such replica starts in sync.
func (c *Core) appendPartitions(t *topic, assignment [][]brokerkit.BrokerID) {
	for _, replicas := range assignment {
		isr := ids(replicas).where(c.isActive)
		isr = c.roomFirst(isr)[:1].with(isr...)
		p := c.addPartition(t, partitionRecord{
			Version: stateVersion, ControllerEpoch: c.cfg.Epoch, TopicID: t.ID,
			Replicas: slices.Clone(replicas), ISR: isr, Leader: isr[0], LeaderEpoch: t.firstLeaderEpoch(),
		})
		c.dirty.partitions[p] = true
	}
	t.Partitions = int32(len(t.partitions))
	c.dirty.markTopic(t.name, recordOnly)
}

// CreatePartitions grows each topic that it can. The token is as in [Core.CreateTopics].
func (c *Core) CreatePartitions(_ time.Time, token string, specs []PartitionsSpec, validateOnly bool) []TopicResult {
	mentions := map[string]int{}
	total := int64(0)
	for _, spec := range specs {
		mentions[spec.Topic]++
		if t := c.topics[spec.Topic]; t != nil && spec.Count > t.Partitions {
			total += int64(spec.Count - t.Partitions)
		}
	}
	results := make([]TopicResult, len(specs))
	for i, spec := range specs {
		var err error
		t := c.topics[spec.Topic]
		switch {
		case total > MaxPartitionsPerRequest:
			err = tooManyInRequest(total)
		case mentions[spec.Topic] > 1:
			err = namedTwice(spec.Topic)
		case t == nil:
			err = unknownTopic(spec.Topic)
		case token == "" || t.GrownBy != token:
			err = c.createPartitions(token, t, spec, validateOnly)
		}
		results[i] = TopicResult{Name: spec.Topic, Err: err}
		if err == nil {
			results[i] = t.result()
			results[i].Partitions = spec.Count
		}
	}
	return results
}

func (c *Core) createPartitions(token string, t *topic, spec PartitionsSpec, validateOnly bool) error {
	if spec.Count <= t.Partitions {
		return refusef(ErrInvalidPartitions, "topic %q already has %d partitions, so it cannot grow to %d", t.name, t.Partitions, spec.Count)
	}
	if t.name == topicname.Transactions {
		return refusef(ErrInvalidRequest, "topic %q cannot gain partitions: its transactional ids would move, and leave their open transactions behind", t.name)
	}
	if t.name == topicname.ShareState {
		return refusef(ErrInvalidRequest, "topic %q cannot gain partitions: share partitions would move, and leave their state behind", t.name)
	}
	if settings.IsTable(t.Settings) {
		return refusef(ErrInvalidRequest, "topic %q is a table, so it cannot gain partitions: its keys would move, and leave their values behind", t.name)
	}
	if err := c.checkPartitionsUnused(t); err != nil {
		return err
	}
	added := int(spec.Count - t.Partitions)
	if spec.Assignment != nil && len(spec.Assignment) != added {
		return refusef(ErrInvalidAssignment, "topic %q is to gain %d partitions, but the assignment has %d", t.name, added, len(spec.Assignment))
	}
	assignment, err := c.assign(PlacementRequest{
		Topic: t.name, First: t.Partitions, Partitions: added, ReplicationFactor: t.result().ReplicationFactor,
	}, spec.Assignment)
	if err == nil && !validateOnly {
		t.GrownBy = token
		c.appendPartitions(t, assignment)
	}
	return err
}

func unknownTopic(name string) error {
	return refusef(ErrUnknownTopic, "topic %q does not exist", name)
}

func namedTwice(name string) error {
	return refusef(ErrInvalidRequest, "the request names topic %q more than once", name)
}

func tooManyInRequest(total int64) error {
	return refusef(ErrLimit, "the request would create %d partitions, and one request may create %d", total, MaxPartitionsPerRequest)
}
