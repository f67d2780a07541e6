package importer

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestAnEmptyAnswerIsAGapOnlyWhereCompactionExplainsIt(t *testing.T) {
	const offset, end, noReplica = 3, 10, -1
	for name, c := range map[string]struct {
		settings          topicSettings
		throttle, replica int32
		next              int64
	}{
		"compacted":               {topicSettings{compacted: true}, 0, noReplica, end},
		"not compacted":           {topicSettings{}, 0, noReplica, offset},
		"tiered":                  {topicSettings{compacted: true, tiered: true}, 0, noReplica, offset},
		"throttled":               {topicSettings{compacted: true}, 5, noReplica, offset},
		"sent to another replica": {topicSettings{compacted: true}, 0, 2, offset},
	} {
		t.Run(name, func(t *testing.T) {
			lane := []*partition{{topic: &topic{name: "t", settings: c.settings}}}
			from := func(*partition) read { return read{offset: offset} }
			answer := kmsg.NewFetchResponseTopicPartition()
			answer.HighWatermark, answer.LastStableOffset, answer.PreferredReadReplica = end, end, c.replica
			resp := &kmsg.FetchResponse{ThrottleMillis: c.throttle, Topics: []kmsg.FetchResponseTopic{
				{Topic: "t", Partitions: []kmsg.FetchResponseTopicPartition{answer}},
			}}
			source := &cluster{role: ErrSource}
			got := source.resultsOf(lane, fetchRequest(lane, readCommitted, from), resp, from)[0]
			if c.replica != noReplica {
				require.ErrorContains(t, got.err, "sends readers of t-0 to broker 2")
				return
			}
			require.NoError(t, got.err)
			require.Equal(t, c.next, got.next)
		})
	}
}
