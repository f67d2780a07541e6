package security

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

func (c *comparison) compareConsumerGroupRules(t *testing.T) {
	c.run(t, "consumer groups", map[string]string{
		"join, by group":                        groupDenied + " " + groupDenied + " ok",
		"join, by topic":                        topicDenied + " ok",
		"describe, by group":                    groupDenied + " ok",
		"topics that a pattern matches":         "describable",
		"describe, with a topic that is closed": topicDenied,
	}, func(s site) map[string]string {
		r := newRuleScene(s)
		got := map[string]string{}
		join := func(conn *wire.Conn, group string, topics []string, pattern string) string {
			req := &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: group, MemberID: "a", RebalanceTimeoutMillis: 60_000,
				SubscribedTopicNames: topics, SubscribedTopicRegex: &pattern, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}
			return final(s, conn, req, func(resp *kmsg.ConsumerGroupHeartbeatResponse) int16 { return resp.ErrorCode })
		}
		var described kmsg.ConsumerGroupDescribeResponseGroup
		describe := func(conn *wire.Conn, group string) string {
			req := &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{group}}
			return final(s, conn, req, func(resp *kmsg.ConsumerGroupDescribeResponse) int16 {
				described = resp.Groups[0]
				return described.ErrorCode
			})
		}
		// target joins until the member has a target, and returns the names of its topics.
		target := func(conn *wire.Conn, group string, topics []string, pattern string) string {
			require.Eventually(s.t, func() bool {
				return join(conn, group, topics, pattern) == "ok" && describe(r.root, group) == "ok" &&
					len(described.Members) == 1 && len(described.Members[0].TargetAssignment.TopicPartitions) > 0
			}, proc.Patience, 20*time.Millisecond)
			var names []string
			for _, t := range described.Members[0].TargetAssignment.TopicPartitions {
				names = append(names, t.Topic)
			}
			return strings.Join(names, " ")
		}

		got["topics that a pattern matches"] = target(r.ann, readable, []string{}, closedToAnn+"|"+describable)
		got["describe, by group"] = each(func(group string) string { return describe(r.ann, group) }, closedToAnn, readable)
		got["join, by group"] = each(func(group string) string { return join(r.ann, group, []string{readable}, "") }, closedToAnn, describable, readable)
		got["join, by topic"] = each(func(topic string) string { return join(r.ann, readable, []string{topic}, "") }, closedToAnn, describable)
		target(r.root, describable, []string{closedToAnn}, "")
		got["describe, with a topic that is closed"] = describe(r.ann, describable)
		return got
	})
}
