package sharegroupcore

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// variedChanges returns changes of every kind.
func variedChanges(t testing.TB) []Change {
	s := newScene(t, 3, 2)
	s.join("a", "0", "1", "absent")
	s.assign()
	_, changes, err := s.Heartbeat(s.env, &Heartbeat{MemberID: "a", Epoch: 1, Rack: "east", ClientID: "client", ClientHost: "/host"})
	require.NoError(t, err)
	s.apply(changes)
	s.apply(s.Remove(s.env, "a"))
	_, changes = s.DeleteState(s.env, func(id brokerkit.TopicID) bool { return id == s.env.Topics.ID("1") })
	s.apply(changes)
	s.apply(s.Tombstones())
	require.False(t, s.HasRecords())
	require.Zero(t, s.Bytes())
	return s.all
}

func TestEveryRecordIsReadBackAndNoneThatIsCutShort(t *testing.T) {
	kinds := map[keyType]bool{}
	for _, c := range variedChanges(t) {
		kinds[c.kind] = true
		key, value := c.Encode("g")
		require.True(t, IsKey(key))
		group, decoded, err := Decode(key, value)
		require.NoError(t, err)
		keyAgain, valueAgain := decoded.Encode(group)
		require.Equal(t, [][]byte{key, value}, [][]byte{keyAgain, valueAgain})

		for n := range value {
			_, _, err := Decode(key, value[:n])
			require.Error(t, err, "type %d, cut to %d bytes", c.kind, n)
		}
		_, _, err = Decode(append(key, 0), value)
		require.ErrorContains(t, err, "malformed")
		_, _, err = Decode(key, []byte{0, 1, 0})
		require.ErrorContains(t, err, "version 1")
	}
	require.Len(t, kinds, 6)
}

// Kafka lists a partition as both while it alters its offset, and writes none of our tags.
func TestAPartitionThatIsListedTwiceCountsAsInitialized(t *testing.T) {
	topic := strings.Repeat("i", 16) + "\x02t"
	value := "\x00\x00" +
		"\x02" + topic + "\x03\x00\x00\x00\x01\x00\x00\x00\x00" + "\x00" +
		"\x02" + topic + "\x02\x00\x00\x00\x00" + "\x00" +
		"\x02" + topic + "\x00" + "\x00"
	_, c, err := Decode([]byte("\x00\x0f\x00\x01g"), []byte(value))
	require.NoError(t, err)
	require.Equal(t, stateTopics{{id: brokerkit.TopicID([]byte(topic)), name: "t", initializing: []int32{1}, initialized: []int32{0}}}, c.state)
}

func FuzzDecode(f *testing.F) {
	for _, c := range variedChanges(f) {
		key, value := c.Encode("g")
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		if !IsKey(key) {
			return
		}
		group, c, err := Decode(key, value)
		if err != nil {
			return
		}
		s := newScene(t, 2)
		s.apply([]Change{*c})
		s.NewStateJob(s.env)
		s.Assign(s.env)
		_, _, err = Decode(c.Encode(group))
		require.NoError(t, err)
	})
}
