package assignor_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/assignor"
)

// FuzzSubscription reads the same bytes as a subscription, as an assignment and as a
// sticky strategy's user data. Each parser must agree with a plain one, what it reads
// must survive a round trip, and the rest of the group must still get its plan.
func FuzzSubscription(f *testing.F) {
	for version := range int16(4) {
		data, _ := subscriptionAt(version)
		f.Add(data)
	}
	_, m := subscriptionAt(3)
	assignment, err := assignor.EncodeAssignment(assignor.Share{Partitions: m.Owned, UserData: m.UserData})
	require.NoError(f, err)
	f.Add(assignment)
	f.Add(assignor.Sticky().(assignor.Joiner).JoinData(f.Context(), m))
	f.Add(assignor.CooperativeSticky().(assignor.Joiner).JoinData(f.Context(), m))
	f.Add([]byte("\x00\x01\x7f\xff\xff\xff"))
	f.Add([]byte("\x7f\xff\xff\xff\x00\x02t0\x7f\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		checkSubscription(t, data)
		checkAssignment(t, data)
		checkStickyData(t, data)
	})
}

func checkSubscription(t *testing.T, data []byte) {
	m, err := assignor.DecodeSubscription(data)
	want, ok := plainSubscription(data)
	if !ok {
		require.ErrorIs(t, err, assignor.ErrMalformed)
		return
	}
	require.NoError(t, err)
	require.Equal(t, want, m)

	encoded, err := assignor.EncodeSubscription(m)
	require.NoError(t, err)
	again, err := assignor.DecodeSubscription(encoded)
	require.NoError(t, err)
	want.Topics = slices.Compact(slices.Sorted(slices.Values(want.Topics)))
	sortLists(want.Owned)
	require.Equal(t, want, again)

	for _, a := range builtIn {
		plan := assign(t, a, beside(m))
		if total := plan.Members[""].Len() + plan.Members["b"].Len(); assignor.IsCooperative(a) {
			require.LessOrEqual(t, total, 7)
		} else {
			require.Equal(t, 7, total, a.Name())
		}
	}
}

func checkAssignment(t *testing.T, data []byte) {
	share, err := assignor.DecodeAssignment(data)
	r := kbin.Reader{Src: data}
	version, want := r.Int16(), assignor.Share{Partitions: plainLists(&r, r.ArrayLen())}
	if len(r.Src) > 0 {
		want.UserData = r.NullableBytes()
	}
	if len(data) > 0 && (version < 0 || !r.Ok()) {
		require.ErrorIs(t, err, assignor.ErrMalformed)
		return
	}
	require.NoError(t, err)
	require.Equal(t, want, share)

	encoded, err := assignor.EncodeAssignment(share)
	require.NoError(t, err)
	again, err := assignor.DecodeAssignment(encoded)
	require.NoError(t, err)
	sortLists(want.Partitions)
	require.Equal(t, want, again)
}

// checkStickyData requires a claim in user data to count as it would in a subscription.
func checkStickyData(t *testing.T, data []byte) {
	r := kbin.Reader{Src: data}
	owned, generation := plainLists(&r, r.Int32()), assignor.NoGeneration
	if !r.Ok() {
		owned = nil
	} else if len(r.Src) >= 4 {
		generation = r.Int32()
	}
	sent := assignor.Member{Topics: []string{"t0", "t1"}, Generation: assignor.NoGeneration, UserData: data}
	meant := assignor.Member{Topics: sent.Topics, Generation: generation, Owned: owned}
	require.Equal(t, assign(t, assignor.Sticky(), beside(meant)), assign(t, assignor.Sticky(), beside(sent)))

	// The cooperative strategy takes only the generation from there.
	if len(data) == 4 {
		meant.Generation = (&kbin.Reader{Src: data}).Int32()
	}
	sent.Owned = map[string][]int32{"t0": {1, 2}}
	meant.Owned = sent.Owned
	require.Equal(t, assign(t, assignor.CooperativeSticky(), beside(meant)), assign(t, assignor.CooperativeSticky(), beside(sent)))
}

// beside puts m in a group of seven partitions, with a rival for two of them.
func beside(m assignor.Member) assignor.Group {
	rival := owner("b", 5, 0, 1)
	rival.Topics = []string{"t0", "t1"}
	return assignor.Group{Topics: topics(5, 2), Members: []assignor.Member{m, rival}}
}

func plainSubscription(data []byte) (assignor.Member, bool) {
	r, m := kbin.Reader{Src: data}, assignor.Member{Generation: assignor.NoGeneration}
	version := r.Int16()
	for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
		m.Topics = append(m.Topics, r.String())
	}
	for since, read := range []func(){
		func() { m.UserData = r.NullableBytes() },
		func() { m.Owned = plainLists(&r, r.ArrayLen()) },
		func() { m.Generation = r.Int32() },
		func() {
			if rack := r.NullableString(); rack != nil {
				m.Rack = *rack
			}
		},
	} {
		if int(version) >= since && len(r.Src) > 0 {
			read()
		}
	}
	return m, version >= 0 && r.Ok()
}

func plainLists(r *kbin.Reader, n int32) (lists map[string][]int32) {
	for ; n > 0 && r.Ok(); n-- {
		topic := r.String()
		for left := r.Int32(); left > 0 && r.Ok(); left-- {
			if lists == nil {
				lists = map[string][]int32{}
			}
			lists[topic] = append(lists[topic], r.Int32())
		}
	}
	return lists
}

func sortLists(lists map[string][]int32) {
	for _, partitions := range lists {
		slices.Sort(partitions)
	}
}
