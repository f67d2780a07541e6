package broker_test

import (
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
)

func TestEachLimitOnGroupsRefusesANewOneAndSparesTheOld(t *testing.T) {
	for setting, limit := range map[string]int{"group.max.count": 1, "group.max.total.members": 1, "offsets.max.count": 1, "group.max.total.bytes": 3200} {
		synctest.Test(t, func(t *testing.T) {
			b, err := broker.Start(t.Context(), broker.Config{
				Dir: t.TempDir(), Settings: map[string]string{setting: strconv.Itoa(limit), "offsets.topic.num.partitions": "2"},
			})
			require.NoError(t, err)
			defer b.Close()
			cl, err := b.Client()
			require.NoError(t, err)
			defer cl.Close()
			admin := kadm.NewClient(cl)
			_, err = admin.CreateTopic(t.Context(), 1, 1, nil, "t")
			require.NoError(t, err)

			commit := func(group string) error {
				return admin.CommitAllOffsets(t.Context(), group, kadm.Offsets{"t": {0: {Topic: "t", At: 1}}})
			}
			join := func(group string) error {
				req := kmsg.NewPtrJoinGroupRequest()
				req.Group, req.SessionTimeoutMillis, req.ProtocolType = group, 10_000, "workers"
				req.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "p"}}
				resp, err := req.RequestWith(t.Context(), cl)
				require.NoError(t, err)
				return kerr.ErrorForCode(resp.ErrorCode)
			}
			require.NoError(t, commit("old"), setting)
			require.ErrorIs(t, join("old"), kerr.MemberIDRequired, setting)
			if setting != "offsets.max.count" {
				require.ErrorIs(t, join("new"), kerr.GroupMaxSizeReached, setting)
			}
			if setting != "group.max.total.members" {
				require.ErrorIs(t, commit("new"), kerr.InvalidCommitOffsetSize, setting)
			}
			require.NoError(t, commit("old"), setting)
		})
	}
}
