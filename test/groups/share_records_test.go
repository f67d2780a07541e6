package groups

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

func TestKafkaReadsAShareGroupsRecords(t *testing.T) {
	s := newScene(t, map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"})
	s.createTopic("jobs", 2)
	beat := func(epoch int32) *kmsg.ShareGroupHeartbeatResponse {
		req := &kmsg.ShareGroupHeartbeatRequest{GroupID: "g", MemberID: "a", MemberEpoch: epoch, RackID: new("east"), SubscribedTopicNames: []string{"jobs"}}
		resp, err := req.RequestWith(t.Context(), s.client)
		require.NoError(t, err)
		require.Zero(t, resp.ErrorCode)
		return resp
	}
	require.Eventually(t, func() bool { return len(beat(0).Assignment.TopicPartitions) > 0 }, time.Minute, 10*time.Millisecond)
	beat(-1)
	deleted, err := s.admin.DeleteGroup(t.Context(), "g")
	require.NoError(t, err)
	require.NoError(t, deleted.Err)
	topics, err := s.admin.ListTopics(t.Context(), "jobs")
	require.NoError(t, err)
	s.Stop()

	segment := filepath.Join(s.PartitionDir("__consumer_offsets", 0), "00000000000000000000.log")
	dump := kafka.Run(t, kafka.DumpLogSegments, "--files", segment, "--offsets-decoder")
	require.NotContains(t, dump, "Error")
	const group, member = `"data":{"groupId":"g"}}`, `"data":{"groupId":"g","memberId":"a"}}`
	jobs := `{"topicId":"` + brokerkit.TopicID(topics["jobs"].ID).String() + `",`
	for _, record := range []struct{ key, value string }{
		{`"10",` + member, `{"rackId":"east","clientId":"kgo","clientHost":"/127.0.0.1","subscribedTopicNames":["jobs"]}`},
		{`"11",` + group, `{"epoch":2,"metadataHash":`},
		{`"12",` + group, `{"assignmentEpoch":3,"assignmentTimestamp":`},
		{`"13",` + member, `{"topicPartitions":[` + jobs + `"partitions":[0,1]}]}`},
		{`"14",` + member, `{"memberEpoch":3,"previousMemberEpoch":`},
		{`"15",` + group, `{"initializingTopics":[` + jobs + `"topicName":"jobs","partitions":[0,1]}],"initializedTopics":[],"deletingTopics":[]}`},
		{`"15",` + group, `{"initializingTopics":[],"initializedTopics":[` + jobs + `"topicName":"jobs","partitions":[0,1]}],"deletingTopics":[]}`},
		{`"15",` + group, `{"initializingTopics":[],"initializedTopics":[],"deletingTopics":[` + jobs + `"topicName":"jobs"}]}`},
	} {
		assert.Contains(t, dump, `{"type":`+record.key+` payload: {"version":"0","data":`+record.value)
		assert.Contains(t, dump, `{"type":`+record.key+` payload: <DELETE>`)
	}
}
