package settings_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
)

type layer = map[string]string

func TestEveryDefaultIsValid(t *testing.T) {
	for _, s := range settings.All() {
		if s.TopicName != "" {
			require.NoError(t, settings.CheckTopic(layer{s.TopicName: s.Default}))
		}
		if s.BrokerName != "" {
			require.NoError(t, settings.CheckBroker(layer{s.BrokerName: s.Default}))
		}
	}
}

func TestTheMostSpecificLayerWins(t *testing.T) {
	dynamic, static := layer{"log.retention.ms": "2000"}, layer{"log.retention.hours": "3"}
	require.Equal(t, time.Second, settings.ForTopic(layer{"retention.ms": "1000"}, dynamic, static).RetentionAge)
	require.Equal(t, 2*time.Second, settings.ForTopic(nil, dynamic, static).RetentionAge)
	require.Equal(t, 3*time.Hour, settings.ForTopic(nil, nil, static).RetentionAge)
	require.Equal(t, 7*24*time.Hour, settings.ForTopic(nil).RetentionAge)
}

func TestHugeDurationsDoNotWrap(t *testing.T) {
	require.Equal(t, settings.Forever, settings.ForTopic(layer{"retention.ms": "9223372036854775807"}).RetentionAge)
	require.Equal(t, settings.Forever, settings.ForTopic(nil, layer{"log.retention.hours": "2147483647"}).RetentionAge)
	require.Negative(t, settings.ForTopic(nil, layer{"log.retention.hours": "-1"}).RetentionAge)
}

func TestEveryAppendIsSyncedUnlessAskedOtherwise(t *testing.T) {
	require.EqualValues(t, 1, settings.ForTopic(nil).FlushMessages)
	require.EqualValues(t, math.MaxInt64, settings.ForTopic(layer{"flush.ms": "1000"}).FlushMessages)
	require.EqualValues(t, 1, settings.ForTopic(layer{"flush.ms": "1000"}, layer{"log.flush.interval.messages": "1"}).FlushMessages)
}

func TestThrottledReplicas(t *testing.T) {
	listed := settings.ForTopic(layer{"leader.replication.throttled.replicas": "0:1, 2:3"}).LeaderThrottled
	require.True(t, listed.Has(2, 3))
	require.False(t, listed.Has(3, 2))
	require.True(t, settings.ForTopic(layer{"leader.replication.throttled.replicas": "*"}).LeaderThrottled.Has(3, 2))
}

func TestErrorsNameTheCause(t *testing.T) {
	require.ErrorContains(t, settings.CheckTopic(layer{"retension.ms": "1"}), "did you mean retention.ms?")
	require.ErrorContains(t, settings.CheckTopic(layer{"log.retention.ms": "1"}), "did you mean retention.ms?")
	require.ErrorContains(t, settings.CheckBroker(layer{"segment.bytes": "1"}), "did you mean log.segment.bytes?")
	require.ErrorContains(t, settings.CheckTopic(layer{"segment.bytes": "1"}), `invalid value "1" for segment.bytes`)
	require.ErrorContains(t, settings.CheckTopic(layer{"cleanup.policy": "shred"}), "compact")
	require.ErrorContains(t, settings.CheckTopic(layer{"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}), "must not be above")
	require.ErrorIs(t, settings.CheckDynamicBroker(layer{"num.partitions": "2"}), settings.ErrNotDynamic)
}

func TestARefusedNumberIsToldItsBoundAndItsUnit(t *testing.T) {
	const huge = "99999999999999999999"
	for _, c := range []struct{ name, text, want string }{
		{"log.wal.max.bytes", huge, "at least 32768, and at most 9223372036854775807$"},
		{"log.wal.max.bytes", "-" + huge, "at least 32768$"},
		{"log.retention.bytes", "-" + huge, "a whole number, and at least -9223372036854775808$"},
		{"num.partitions", huge, "from 1 to 2147483647$"},
		{"log.wal.max.bytes", "64MiB", "at least 32768, in bytes and with no suffix$"},
		{"log.retention.ms", "7 d", "in milliseconds and with no suffix$"},
		{"log.retention.hours", "1.5h", "in hours and with no suffix$"},
		{"leader.replication.throttled.rate", "5MB/s", "in bytes a second and with no suffix$"},
	} {
		require.Regexp(t, c.want, settings.CheckValue(c.name, c.text))
		require.Regexp(t, c.want, settings.CheckBroker(map[string]string{c.name: c.text}))
	}
}
