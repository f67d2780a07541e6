package settings_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
)

func TestReview(t *testing.T) {
	for _, c := range []struct {
		name, value string
		verdict     settings.Verdict
		reason      string
	}{
		{"log.retention.hours", "1", settings.Accepted, ""},
		{"num.io.threads", "8", settings.Ignored, ""},
		{"transaction.state.log.load.buffer.size", "1", settings.Ignored, ""},
		{"group.share.max.size", "1", settings.Accepted, ""},
		{"group.streams.max.size", "1", settings.Ignored, ""},
		{"share.coordinator.threads", "1", settings.Ignored, ""},
		{"share.session.timeout.ms", "1", settings.Unknown, "did you mean group.share.session.timeout.ms?"},
		{"share.auto.offset.reset", "earliest", settings.Unknown, "is a group's setting"},
		{"group.share.delivery.cuont.limit", "2", settings.Refused, "did you mean group.share.delivery.count.limit?"},
		{"log.cleaner.enable", "TRUE", settings.Ignored, ""},
		{"create.topic.policy.class.name", "", settings.Ignored, ""},
		{"confluent.support.metrics.enable", "true", settings.Unknown, "is not a setting"},
		{"retention.ms", "1", settings.Unknown, "did you mean log.retention.ms?"},
		{"auto.create.topics", "true", settings.Unknown, "did you mean auto.create.topics.enable?"},
		{"min.insync.replica", "2", settings.Refused, "did you mean min.insync.replicas?"},
		{"log.retnetion.hours", "1", settings.Refused, "did you mean log.retention.hours?"},
		{"KAFKA_NUM_PARTITIONS", "2", settings.Refused, "did you mean num.partitions?"},
		{"controller.quorum.voter", "1@a:1", settings.Refused, "did you mean controller.quorum.voters?"},
		{"authoriser.class.name", "x", settings.Refused, "did you mean authorizer.class.name?"},
		{"log.cleaner.enable", "false", settings.Refused, "compaction would remove records"},
		{"remote.log.storage.system.enable", "true", settings.Refused, "remote storage"},
		{"listener.name.outer.ssl.cipher.suites", "x", settings.Refused, "not be protected"},
		{"listener.name.outer.oauthbearer.sasl.login.class", "x", settings.Refused, "not be protected"},
	} {
		verdict, reason := settings.Review(c.name, c.value)
		require.Equal(t, c.verdict, verdict, c.name)
		if c.reason == "" {
			require.NoError(t, reason, c.name)
		} else {
			require.ErrorContains(t, reason, c.reason, c.name)
		}
	}
}

func TestABadValueSaysWhatIsAllowed(t *testing.T) {
	require.EqualError(t, settings.CheckValue("delete.topic.enable", "yes"), `is "yes"; it must be true or false`)
	require.EqualError(t, settings.CheckValue("log.dirs", `"/data"`), `is "\"/data\""; it must be one directory, without quotes`)
	require.ErrorContains(t, settings.CheckValue("num.partitions", "3 # three"), "a comment must have a line of its own")
	require.NoError(t, settings.CheckValue("delete.topic.enable", "False"))
	for _, s := range settings.Program() {
		require.NoError(t, settings.CheckValue(s.BrokerName, s.Default))
	}
}
