package server

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// fill gives every list one element.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Field(i).CanSet() {
				fill(v.Field(i))
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	}
}

func TestARefusalOfEachServedRequestReachesTheWire(t *testing.T) {
	const code = 0x5a5b
	for _, key := range []int16{0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 19, 20, 21, 22, 23, 32, 33, 37, 42, 43, 44, 45, 46, 47, 60} {
		for version := range kmsg.RequestForKey(key).MaxVersion() + 1 {
			req := kmsg.RequestForKey(key)
			fill(reflect.ValueOf(req).Elem())
			req.SetVersion(version)
			require.Len(t, ItemsOf(req), 1)
			resp, amend := RefuseItems(req, func(schema.Item) int16 { return code })
			if resp == nil {
				resp = req.ResponseKind()
				amend(resp)
			}
			require.Equal(t, 1, bytes.Count(resp.AppendTo(nil), []byte{0x5a, 0x5b}), "%s v%d", kmsg.NameForKey(key), version)
		}
	}
}

func TestTheRestOfARequestIsServed(t *testing.T) {
	req := &kmsg.OffsetCommitRequest{Version: 8, Group: "g", Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: "a", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: 0}, {Partition: 1}}},
		{Topic: "b", Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: 1}}},
	}}
	answer, amend := RefuseItems(req, func(item schema.Item) int16 { return int16(item.Partition) })
	require.Nil(t, answer)
	require.Equal(t, []schema.Item{{Group: "g", Topic: "a"}}, ItemsOf(req))

	resp := &kmsg.OffsetCommitResponse{Topics: []kmsg.OffsetCommitResponseTopic{{Topic: "a", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{}}}}}
	amend(resp)
	require.Equal(t, []kmsg.OffsetCommitResponseTopic{
		{Topic: "a", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{}, {Partition: 1, ErrorCode: 1}}},
		{Topic: "b", Partitions: []kmsg.OffsetCommitResponseTopicPartition{{Partition: 1, ErrorCode: 1}}},
	}, resp.Topics)
}
