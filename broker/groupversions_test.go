package broker_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/brokerkit/brokerkit/broker"
)

func TestALeaderTooOldForInstanceIDsIsToldOfAStaticMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := broker.Start(t.Context(), broker.Config{
			Dir: t.TempDir(), Settings: map[string]string{"offsets.topic.num.partitions": "1", "group.initial.rebalance.delay.ms": "3000"},
		})
		require.NoError(t, err)
		defer b.Close()
		join := func(version int16, instance *string) <-chan *kmsg.JoinGroupResponse {
			versions := kversion.Stable()
			versions.SetMaxKeyVersion(kmsg.JoinGroup.Int16(), version)
			cl, err := b.Client(kgo.MaxVersions(versions))
			require.NoError(t, err)
			req := &kmsg.JoinGroupRequest{
				Group: "g", InstanceID: instance, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 10_000,
				ProtocolType: "workers", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p"}},
			}
			answered := make(chan *kmsg.JoinGroupResponse, 1)
			go func() {
				resp, _ := req.RequestWith(t.Context(), cl)
				cl.Close()
				answered <- resp
			}()
			return answered
		}
		old := join(3, nil)
		for groups, _ := b.Groups().List(t.Context()); len(groups) == 0; groups, _ = b.Groups().List(t.Context()) {
			time.Sleep(10 * time.Millisecond)
		}
		static, leader := <-join(9, new("i")), <-old
		require.NotNil(t, static)
		require.NotNil(t, leader)
		require.Len(t, leader.Members, 2)
		require.Equal(t, static.MemberID, leader.Members[1].MemberID)
		require.Nil(t, leader.Members[1].InstanceID)
	})
}
