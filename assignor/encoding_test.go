package assignor_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/assignor"
)

// subscriptionAt returns one member as kmsg encodes it in a version, and what of
// the member that version holds.
func subscriptionAt(version int16) ([]byte, assignor.Member) {
	meta := kmsg.ConsumerMemberMetadata{
		Version: version, Topics: []string{"t0", "t1"}, UserData: []byte("data"), Generation: 7, Rack: new("east"),
		OwnedPartitions: []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: "t0", Partitions: []int32{1, 4}}, {Topic: "t1", Partitions: []int32{0}}},
	}
	m := assignor.Member{Topics: meta.Topics, UserData: meta.UserData, Generation: assignor.NoGeneration}
	if version >= 1 {
		m.Owned = map[string][]int32{"t0": {1, 4}, "t1": {0}}
	}
	if version >= 2 {
		m.Generation = 7
	}
	if version >= 3 {
		m.Rack = "east"
	}
	return meta.AppendTo(nil), m
}

func TestEncodeSubscriptionWritesKafkasBytesInAnyOrder(t *testing.T) {
	want, m := subscriptionAt(3)
	m.Topics, m.Owned["t0"], m.Owned["empty"] = []string{"t1", "t0", "t1"}, []int32{4, 1}, nil
	got, err := assignor.EncodeSubscription(m)
	require.NoError(t, err)
	require.Equal(t, want, got)
	require.Equal(t, []int32{4, 1}, m.Owned["t0"], "the caller's list is not sorted in place")
}

func TestDecodeSubscriptionReadsWhatIsThereWhateverTheVersionSays(t *testing.T) {
	for layout := range int16(4) {
		data, want := subscriptionAt(layout)
		for label := layout; label <= 5; label++ {
			binary.BigEndian.PutUint16(data, uint16(label))
			got, err := assignor.DecodeSubscription(data)
			require.NoError(t, err)
			require.Equal(t, want, got, "version %d labelled %d", layout, label)
		}
	}
}

func TestDecodeSubscriptionIgnoresFieldsFromTheFuture(t *testing.T) {
	data, want := subscriptionAt(9)
	got, err := assignor.DecodeSubscription(append(data, "a new field"...))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestDecodeSubscriptionRefusesAFieldCutShort(t *testing.T) {
	data, _ := subscriptionAt(3)
	fieldEnds := []int{len("vvnnnn..t0..t1")}
	for version := range int16(3) {
		older, _ := subscriptionAt(version)
		fieldEnds = append(fieldEnds, len(older))
	}
	for n := range data {
		if _, err := assignor.DecodeSubscription(data[:n]); slices.Contains(fieldEnds, n) {
			require.NoError(t, err, "%d bytes", n)
		} else {
			require.ErrorIs(t, err, assignor.ErrMalformed, "%d bytes", n)
		}
	}
	_, err := assignor.DecodeSubscription(append([]byte{0xFF}, data[1:]...))
	require.ErrorContains(t, err, "malformed subscription: version -")
}

func TestADecodedMemberSharesNoMemory(t *testing.T) {
	data, want := subscriptionAt(3)
	got, err := assignor.DecodeSubscription(data)
	require.NoError(t, err)
	clear(data)
	_ = append(got.UserData, strings.Repeat("x", 12)...)
	_ = append(got.Owned["t0"], 9)
	require.Equal(t, want, got)
}

func TestAssignmentsAreKafkasBytes(t *testing.T) {
	share := assignor.Share{Partitions: map[string][]int32{"t0": {1, 4}, "t1": {0}}, UserData: []byte("data")}
	theirs := kmsg.ConsumerMemberAssignment{Version: 3, UserData: share.UserData, Topics: []kmsg.ConsumerMemberAssignmentTopic{
		{Topic: "t0", Partitions: []int32{1, 4}}, {Topic: "t1", Partitions: []int32{0}},
	}}
	data, err := assignor.EncodeAssignment(share)
	require.NoError(t, err)
	require.Equal(t, theirs.AppendTo(nil), data)

	for n := range data {
		if _, err := assignor.DecodeAssignment(data[:n]); n == 0 || n == len(data)-len("nnnndata") {
			require.NoError(t, err, "%d bytes", n)
		} else {
			require.ErrorIs(t, err, assignor.ErrMalformed, "%d bytes", n)
		}
	}

	// Other leaders may list a topic twice, or with no partitions.
	theirs.Version, theirs.Topics = 0, []kmsg.ConsumerMemberAssignmentTopic{
		{Topic: "t0", Partitions: []int32{1}}, {Topic: "t1", Partitions: []int32{0}}, {Topic: "t2"}, {Topic: "t0", Partitions: []int32{4}},
	}
	got, err := assignor.DecodeAssignment(theirs.AppendTo(nil))
	require.NoError(t, err)
	require.Equal(t, share, got)
}

func TestEncodePlanEqualsEncodeAssignment(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 100 {
		var plan assignor.Plan
		topics := 1 + rng.IntN(150)
		for i := range 40 {
			id := fmt.Sprint(i)
			plan.SetUserData(id, []byte(id))
			for range rng.IntN(3 * topics) {
				plan.Add(id, fmt.Sprint(rng.IntN(topics)), rng.Int32N(100))
			}
			plan.Members[id].Partitions[fmt.Sprint(rng.IntN(topics))] = nil
		}
		want := make(map[string][]byte)
		for id, share := range plan.Members {
			var err error
			want[id], err = assignor.EncodeAssignment(share)
			require.NoError(t, err)
		}
		got, err := assignor.EncodePlan(plan)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestNamesTooLongForTheProtocolAreRefused(t *testing.T) {
	long := strings.Repeat("x", 1<<15)
	for _, m := range []assignor.Member{{Topics: []string{long}}, {Rack: long}, {Owned: map[string][]int32{long: {0}}}} {
		_, err := assignor.EncodeSubscription(m)
		require.ErrorIs(t, err, assignor.ErrMalformed)
	}
	var plan assignor.Plan
	plan.Add("a", long, 0)
	_, err := assignor.EncodePlan(plan)
	require.ErrorIs(t, err, assignor.ErrMalformed)
	require.ErrorContains(t, err, `longer than 32767 bytes, in the share of "a"`)
}
