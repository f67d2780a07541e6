package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Group holds the settings in force for one group. It has those of both kinds, since a group
// can be given settings before it exists. None of them applies to a classic group.
type Group struct {
	// Consumer is for a consumer group (KIP-848), and Share for a share group (KIP-932).
	Consumer, Share Membership

	// The rest are for a share group.
	LockDuration time.Duration
	// DeliveryLimit is the most times that a record is delivered.
	DeliveryLimit int16
	// MaxRecordLocks is the most records in flight in one partition.
	MaxRecordLocks int
	OffsetReset    OffsetReset
	ReadCommitted  bool
	// Renew is set if a member may extend a record's lock.
	Renew bool
	// DeadLetterTopic is empty if the group has none.
	DeadLetterTopic string
	// DeadLetterCopy is set if a dead letter has the record's key and value.
	DeadLetterCopy bool

	// Queue is set for a share group that loses no record. Without a dead-letter topic it has no delivery
	// limit, and neither that topic's name nor the limit is bound by the broker's settings.
	Queue bool
	// Backoff and MaxBackoff are for a queue. If the second is the shorter, the first does not grow.
	Backoff, MaxBackoff time.Duration
}

// The names of a queue's settings.
const (
	QueueEnable     = "queue.enable"
	QueueBackoff    = "queue.backoff.ms"
	QueueMaxBackoff = "queue.backoff.max.ms"
	DeliveryLimit   = "share.delivery.count.limit"
	DeadLetterName  = "errors.deadletterqueue.topic.name"
	DeadLetterCopy  = "errors.deadletterqueue.copy.record.enable"
)

// The largest values of a queue's settings.
const (
	MaxQueueAttempts = 10_000
	MaxQueueBackoff  = 24 * time.Hour
)

// defaultBackoffGrowth is how many times its first length a backoff grows to, as in Kafka's clients.
const defaultBackoffGrowth = 10

// Membership is the timing of a group whose coordinator assigns its partitions.
type Membership struct {
	// SessionTimeout is always longer than HeartbeatInterval.
	SessionTimeout, HeartbeatInterval time.Duration
	// AssignmentInterval is the least time between two assignments. Zero means no wait.
	AssignmentInterval time.Duration
}

// Groups holds a broker's settings for all its consumer and share groups. None changes while it runs.
type Groups struct {
	ConsumerMaxSize int
	// ConsumerAssignors is never empty, and its first is the default. The names are not checked.
	ConsumerAssignors []string
	// Upgrade lets a live classic group become a consumer group, and Downgrade the reverse.
	Upgrade, Downgrade bool

	ShareMaxSize     int
	MaxShareSessions int
	// DeadLetterPrefix is what the name of a dead-letter topic must begin with.
	DeadLetterPrefix     string
	DeadLetterAutoCreate bool

	defaults Group
	bounds   map[*Setting]interval
}

// interval is the numbers from least to most, both included.
type interval struct{ least, most int64 }

func (i interval) has(n int64) bool { return i.least <= n && n <= i.most }

// ForGroups is [ForBroker] for consumer and share groups.
func ForGroups(layers ...map[string]string) Groups {
	g := Groups{bounds: map[*Setting]interval{}}
	for _, s := range groupsTable {
		s.store(&g, s.resolve(nil, layers))
	}
	for _, s := range groupTable {
		s.store(&g.defaults, s.resolve(nil, layers))
		if s.least != nil {
			g.bounds[s.Setting] = interval{s.least.resolve(nil, layers).number, s.most.resolve(nil, layers).number}
		}
	}
	return g
}

// ForGroup resolves a group's settings from its overrides and the layers of broker settings.
// To do that for every request, keep the result of [ForGroups] and call [Groups.Group].
func ForGroup(overrides map[string]string, broker ...map[string]string) Group {
	return ForGroups(broker...).Group(overrides)
}

// Group returns the settings of a group that has the given overrides. Its cost is in proportion to
// their number. One that was stored under wider bounds than this broker's is moved to the nearest bound.
func (g Groups) Group(overrides map[string]string) Group {
	if len(overrides) == 0 {
		return g.defaults
	}
	group := g.overridden(overrides)
	if !group.Consumer.valid() {
		group.Consumer = g.defaults.Consumer
	}
	if !group.Share.valid() {
		group.Share = g.defaults.Share
	}
	return group
}

func (g Groups) overridden(overrides map[string]string) Group {
	group := g.defaults
	queue := isQueue(overrides)
	for name, text := range overrides {
		s, known := groupRows[name]
		if !known {
			continue
		}
		v, err := s.parse(text)
		if err != nil {
			continue
		}
		if bounds, ok := g.bounds[s.Setting]; ok && (!queue || name != DeliveryLimit) {
			v.number = min(max(v.number, bounds.least), bounds.most)
		}
		s.store(&group, v)
	}
	if group.Queue && group.MaxBackoff == 0 {
		group.MaxBackoff = min(defaultBackoffGrowth*group.Backoff, MaxQueueBackoff)
	}
	return group
}

func isQueue(overrides map[string]string) bool {
	text, set := overrides[QueueEnable]
	if !set {
		return false
	}
	v, err := groupRows[QueueEnable].parse(text)
	return err == nil && v.isTrue()
}

func (m Membership) valid() bool { return m.SessionTimeout > m.HeartbeatInterval }

// IsGroupSetting reports whether a group can override a setting of that name.
func IsGroupSetting(name string) bool {
	_, ok := groupRows[name]
	return ok
}

// Check returns an error that names the first of a group's overrides that is unknown, invalid, or
// outside its bounds.
func (g Groups) Check(overrides map[string]string) error {
	names := slices.Sorted(maps.Keys(overrides))
	for _, name := range names {
		if strings.HasPrefix(name, "streams.") {
			return fmt.Errorf("%q is a setting of streams groups, which are not supported", name)
		}
	}
	if err := check("group", byGroupName, overrides); err != nil {
		return err
	}
	group := g.overridden(overrides)
	for _, name := range names {
		if group.Queue && name == DeliveryLimit {
			continue
		}
		s := groupRows[name]
		if err := g.checkBounds(s, name, s.resolve(overrides, nil)); err != nil {
			return err
		}
	}
	if topic := group.DeadLetterTopic; topic != "" && !group.Queue && !strings.HasPrefix(topic, g.DeadLetterPrefix) {
		return fmt.Errorf("invalid value %q for errors.deadletterqueue.topic.name: must begin with %q, which is the broker's errors.deadletterqueue.topic.name.prefix", topic, g.DeadLetterPrefix)
	}
	return group.checkTiming("")
}

// checkGroups is the part of [CheckBroker] that compares the settings for groups with each other.
func checkGroups(values map[string]string) error {
	g := ForGroups(values)
	for _, s := range groupTable {
		if err := g.checkBounds(s, s.BrokerName, s.resolve(nil, []map[string]string{values})); err != nil {
			return err
		}
	}
	return g.defaults.checkTiming("group.")
}

func (g Groups) checkBounds(s groupRow, name string, v value) error {
	if bounds, ok := g.bounds[s.Setting]; ok && !bounds.has(v.number) {
		return fmt.Errorf("invalid value %q for %s: must be from %d to %d, which are the broker's %s and %s",
			v.text, name, bounds.least, bounds.most, s.least.BrokerName, s.most.BrokerName)
	}
	return nil
}

// checkTiming puts prefix before the names in its error.
func (g Group) checkTiming(prefix string) error {
	switch {
	case !g.Consumer.valid():
		prefix += "consumer."
	case !g.Share.valid():
		prefix += "share."
	default:
		return nil
	}
	return errors.New(prefix + "session.timeout.ms must be above " + prefix + "heartbeat.interval.ms")
}
