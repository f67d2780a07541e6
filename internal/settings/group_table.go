package settings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/internal/topicname"
)

// groupRow is a setting that a group can override.
type groupRow struct {
	*Setting
	store func(*Group, value)
	// least and most, unless nil, are the broker settings that bound it.
	least, most *Setting
}

// bounded gives the row its bounds. Kafka names those of KIND.NAME group.KIND.min.NAME and group.KIND.max.NAME.
func (r groupRow) bounded(least kind, leastDefault string, most kind, mostDefault string) groupRow {
	groupKind, name, _ := strings.Cut(r.GroupName, ".")
	r.least = &Setting{
		BrokerName: "group." + groupKind + ".min." + name, kind: least, Default: leastDefault,
		Doc: "The least that " + r.GroupName + " can be.",
	}
	r.most = &Setting{
		BrokerName: "group." + groupKind + ".max." + name, kind: most, Default: mostDefault,
		Doc: "The most that " + r.GroupName + " can be.",
	}
	return r
}

// membershipRows returns the rows that consumer and share groups each have under their own names.
func membershipRows(groupKind string, of func(*Group) *Membership) []groupRow {
	setting := func(name string, k kind, defaultValue, doc string) *Setting {
		name = groupKind + "." + name
		return &Setting{GroupName: name, BrokerName: "group." + name, kind: k, Default: defaultValue, Doc: doc}
	}
	return []groupRow{
		groupRow{
			Setting: setting("session.timeout.ms", intFrom(1), "45000", "How long a member of a "+groupKind+" group may be silent."),
			store:   func(g *Group, v value) { of(g).SessionTimeout = v.millis() },
		}.bounded(intFrom(1), "45000", intFrom(1), "60000"),
		groupRow{
			Setting: setting("heartbeat.interval.ms", intFrom(1), "5000", "How often a member of a "+groupKind+" group is asked for a heartbeat."),
			store:   func(g *Group, v value) { of(g).HeartbeatInterval = v.millis() },
		}.bounded(intFrom(1), "5000", intFrom(1), "15000"),
		groupRow{
			Setting: setting("assignment.interval.ms", intFrom(0), "1000", "The least time between two assignments of a "+groupKind+" group."),
			store:   func(g *Group, v value) { of(g).AssignmentInterval = v.millis() },
		}.bounded(intFrom(0), "0", intFrom(0), "15000"),
	}
}

var shareDeliveryRows = []groupRow{
	groupRow{
		Setting: &Setting{
			GroupName: "share.record.lock.duration.ms", BrokerName: "group.share.record.lock.duration.ms", kind: between(Int, 1000, msPerHour), Default: "30000",
			Doc: "How long a member has to acknowledge a record before it is delivered again.",
		},
		store: func(g *Group, v value) { g.LockDuration = v.millis() },
	}.bounded(between(Int, 1000, 30_000), "15000", between(Int, 30_000, msPerHour), "60000"),
	groupRow{
		Setting: &Setting{
			GroupName: DeliveryLimit, BrokerName: "group.share.delivery.count.limit", kind: between(Int, 1, MaxQueueAttempts), Default: "5",
			Doc: "The most times that a record is delivered. The broker's bounds do not apply to a queue.",
		},
		store: func(g *Group, v value) { g.DeliveryLimit = int16(v.number) },
	}.bounded(between(Int, 2, 5), "2", between(Int, 5, 25), "10"),
	groupRow{
		Setting: &Setting{
			GroupName: "share.partition.max.record.locks", BrokerName: "group.share.partition.max.record.locks", kind: between(Int, 100, 10_000), Default: "2000",
			Doc: "The most records of one partition that a share group has in flight.",
		},
		store: func(g *Group, v value) { g.MaxRecordLocks = int(v.number) },
	}.bounded(between(Int, 100, 2000), "100", between(Int, 2000, 10_000), "4000"),
	{
		Setting: &Setting{
			GroupName: "share.auto.offset.reset", kind: offsetReset, Default: "latest",
			Doc: "Where a share group starts in a partition that is new to it.",
		},
		store: func(g *Group, v value) { g.OffsetReset = v.reset },
	},
	{
		Setting: &Setting{
			GroupName: "share.isolation.level", kind: oneOf("read_committed", "read_uncommitted"), Default: "read_uncommitted",
			Doc: "With read_committed, the records of a transaction are delivered only once it commits.",
		},
		store: func(g *Group, v value) { g.ReadCommitted = v.text == "read_committed" },
	},
	{
		Setting: &Setting{
			GroupName: "share.renew.acknowledge.enable", kind: boolean, Default: "true",
			Doc: "Whether a member may extend a record's lock.",
		},
		store: func(g *Group, v value) { g.Renew = v.isTrue() },
	},
	{
		Setting: &Setting{
			GroupName: DeadLetterName, kind: deadLetterTopic, Default: "",
			Doc: "The topic for records that a share group rejects, or that reach the delivery limit. Except in a queue, it must begin with the broker's errors.deadletterqueue.topic.name.prefix.",
		},
		store: func(g *Group, v value) { g.DeadLetterTopic = v.text },
	},
	{
		Setting: &Setting{
			GroupName: DeadLetterCopy, kind: boolean, Default: "false",
			Doc: "Whether a dead letter has the record's key, value and headers, besides those that say where it was.",
		},
		store: func(g *Group, v value) { g.DeadLetterCopy = v.isTrue() },
	},
}

var queueRows = []groupRow{
	{
		Setting: &Setting{
			GroupName: QueueEnable, kind: boolean, Default: "false",
			Doc: "Whether a share group is a queue, as Broker.Work makes it: a released record backs off, and none is given up without a dead-letter topic.",
		},
		store: func(g *Group, v value) { g.Queue = v.isTrue() },
	},
	{
		Setting: &Setting{
			GroupName: QueueBackoff, kind: between(Int, 0, 24*msPerHour), Default: "100",
			Doc: "How long a queue's job waits after its first attempt fails. The wait doubles with each further attempt.",
		},
		store: func(g *Group, v value) { g.Backoff = v.millis() },
	},
	{
		Setting: &Setting{
			GroupName: QueueMaxBackoff, kind: between(Int, 0, 24*msPerHour), Default: "0",
			Doc: "Where that wait stops doubling. 0 selects ten times queue.backoff.ms, up to a day.",
		},
		store: func(g *Group, v value) { g.MaxBackoff = v.millis() },
	},
}

var deadLetterTopic = kind{String, "empty, or a topic's name that does not begin with __", func(text string) (value, bool) {
	return value{text: text}, text == "" || topicname.Check(text) == nil && !strings.HasPrefix(text, "__")
}}

// groupTable lists the settings of a group. A broker's value for one is the default for all groups.
var groupTable = slices.Concat(
	membershipRows("consumer", func(g *Group) *Membership { return &g.Consumer }),
	membershipRows("share", func(g *Group) *Membership { return &g.Share }),
	shareDeliveryRows,
	queueRows,
)

// groupRows holds groupTable by the names that groups use.
var groupRows = func() map[string]groupRow {
	rows := map[string]groupRow{}
	for _, r := range groupTable {
		rows[r.GroupName] = r
	}
	return rows
}()

// groupsTable lists the settings for consumer and share groups that no group can override.
var groupsTable = []row[Groups]{
	{&Setting{
		BrokerName: "group.consumer.max.size", kind: intFrom(1), Default: "10000",
		Doc: "The most members of one consumer group.",
	}, func(g *Groups, v value) { g.ConsumerMaxSize = int(v.number) }},
	{&Setting{
		BrokerName: "group.consumer.assignors", kind: assignorList, Default: "uniform,range",
		Doc: "The assignors that members of a consumer group may name, besides a program's own. The first is the default.",
	}, func(g *Groups, v value) { g.ConsumerAssignors = v.list }},
	{&Setting{
		BrokerName: "group.consumer.migration.policy", kind: inAnyCase(oneOf("bidirectional", "upgrade", "downgrade", "disabled")), Default: "bidirectional",
		Doc: "Whether a classic group with members can become a consumer group (upgrade), and the reverse (downgrade).",
	}, func(g *Groups, v value) {
		g.Upgrade = v.text == "bidirectional" || v.text == "upgrade"
		g.Downgrade = v.text == "bidirectional" || v.text == "downgrade"
	}},
	{&Setting{
		BrokerName: "group.share.max.size", kind: between(Int, 1, 1000), Default: "200",
		Doc: "The most members of one share group.",
	}, func(g *Groups, v value) { g.ShareMaxSize = int(v.number) }},
	{&Setting{
		BrokerName: "group.share.max.share.sessions", kind: intFrom(1), Default: "2000",
		Doc: "The most share sessions on one broker. A member has one on each broker that it fetches from.",
	}, func(g *Groups, v value) { g.MaxShareSessions = int(v.number) }},
	{&Setting{
		BrokerName: "errors.deadletterqueue.topic.name.prefix", kind: freeText("text"), Default: "dlq.",
		Doc: "What the name of a dead-letter topic must begin with. Empty allows any name.",
	}, func(g *Groups, v value) { g.DeadLetterPrefix = v.text }},
	{&Setting{
		BrokerName: "errors.deadletterqueue.auto.create.topics.enable", kind: boolean, Default: "false",
		Doc: "Whether a share group's dead-letter topic is created if it is missing.",
	}, func(g *Groups, v value) { g.DeadLetterAutoCreate = v.isTrue() }},
}

// assignorClasses gives the names of the assignors that Kafka's files may list by class.
var assignorClasses = map[string]string{
	"org.apache.kafka.coordinator.group.assignor.UniformAssignor": "uniform",
	"org.apache.kafka.coordinator.group.assignor.RangeAssignor":   "range",
}

var assignorList = kind{List, "a list of one or more assignors, none twice", func(text string) (value, bool) {
	v := readList(text)
	seen := map[string]bool{}
	for i, name := range v.list {
		v.list[i] = cmp.Or(assignorClasses[name], name)
		seen[v.list[i]] = true
	}
	return v, len(v.list) > 0 && len(seen) == len(v.list)
}}
