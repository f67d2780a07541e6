package settings_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
)

func TestAGroupHasKafkasDefaults(t *testing.T) {
	timing := settings.Membership{SessionTimeout: 45 * time.Second, HeartbeatInterval: 5 * time.Second, AssignmentInterval: time.Second}
	require.Equal(t, settings.Group{
		Consumer: timing, Share: timing, LockDuration: 30 * time.Second, DeliveryLimit: 5, MaxRecordLocks: 2000, Renew: true,
		Backoff: 100 * time.Millisecond,
	}, settings.ForGroup(nil))
	for _, s := range settings.All() {
		if s.GroupName != "" {
			require.NoError(t, settings.ForGroups().Check(layer{s.GroupName: s.Default}))
		}
	}
}

func TestAGroupsValueWinsWithinTheBrokersBounds(t *testing.T) {
	broker := layer{"group.share.delivery.count.limit": "3", "group.share.max.delivery.count.limit": "8"}
	require.EqualValues(t, 3, settings.ForGroup(nil, broker).DeliveryLimit)
	require.EqualValues(t, 7, settings.ForGroup(layer{"share.delivery.count.limit": "7"}, broker).DeliveryLimit)
	require.EqualValues(t, 8, settings.ForGroup(layer{"share.delivery.count.limit": "10"}, broker).DeliveryLimit)
	require.EqualValues(t, 3, settings.ForGroup(layer{"share.delivery.count.limit": "many"}, broker).DeliveryLimit)

	wide := layer{"group.consumer.max.heartbeat.interval.ms": "50000"}
	got := settings.ForGroup(layer{"consumer.heartbeat.interval.ms": "50000"}, wide)
	require.Equal(t, settings.ForGroup(nil).Consumer, got.Consumer, "members would be removed between two heartbeats")
}

func TestAGroupWithoutOverridesCostsNoAllocation(t *testing.T) {
	groups := settings.ForGroups()
	require.Zero(t, testing.AllocsPerRun(10, func() { groups.Group(nil) }))
}

func TestOffsetReset(t *testing.T) {
	reset := func(text string) layer { return layer{"share.auto.offset.reset": text} }
	require.Equal(t, settings.OffsetReset{Earliest: true}, settings.ForGroup(reset("earliest")).OffsetReset)
	for text, age := range map[string]time.Duration{
		"PT0S": 0, "pt1h": time.Hour, "P2DT30M": 48*time.Hour + 30*time.Minute, "PT1.5S": 1500 * time.Millisecond, "P999999DT1S": settings.Forever,
	} {
		require.Equal(t, settings.OffsetReset{ByDuration: true, Age: age}, settings.ForGroup(reset("by_duration:"+text)).OffsetReset, text)
	}
	for _, text := range []string{"none", "Earliest", "by_duration", "by_duration:", "by_duration:P", "by_duration:P1DT", "by_duration:-PT1H", "by_duration:1h", "by_duration:P1Y"} {
		require.ErrorContains(t, settings.ForGroups().Check(reset(text)), "must be earliest, latest, or by_duration:", text)
	}
}

func TestARefusedGroupSettingIsToldWhy(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"consumer.session.timeout.ms", "1000", "from 45000 to 60000, which are the broker's group.consumer.min.session.timeout.ms and"},
		{"share.record.lock.duration.ms", "60001", "from 15000 to 60000"},
		{"group.share.session.timeout.ms", "50000", "did you mean share.session.timeout.ms?"},
		{"streams.num.standby.replicas", "1", "streams groups, which are not supported"},
		{"errors.deadletterqueue.topic.name", "__dead", "does not begin with __"},
		{"errors.deadletterqueue.topic.name", "dead", `must begin with "dlq."`},
	} {
		require.ErrorContains(t, settings.ForGroups().Check(layer{c.name: c.text}), c.want)
	}
	wide := layer{"group.share.min.session.timeout.ms": "1"}
	require.EqualError(t, settings.ForGroups(wide).Check(layer{"share.session.timeout.ms": "5000"}), "share.session.timeout.ms must be above share.heartbeat.interval.ms")
	require.ErrorContains(t, settings.CheckBroker(layer{"group.consumer.heartbeat.interval.ms": "100"}), "group.consumer.min.heartbeat.interval.ms")
	require.ErrorContains(t, settings.CheckBroker(layer{"group.consumer.assignors": "range,range"}), "none twice")
}

func TestAssignorsAndMigrationAreReadAsKafkaWritesThem(t *testing.T) {
	g := settings.ForGroups(layer{
		"group.consumer.assignors":        "org.apache.kafka.coordinator.group.assignor.RangeAssignor, own",
		"group.consumer.migration.policy": "UPGRADE",
	})
	require.Equal(t, []string{"range", "own"}, g.ConsumerAssignors)
	require.True(t, g.Upgrade)
	require.False(t, g.Downgrade)
}
