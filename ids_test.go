package brokerkit_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestTopicIDsSurviveTheirText(t *testing.T) {
	for range 1000 {
		id := brokerkit.NewTopicID()
		text, err := id.MarshalText()
		require.NoError(t, err)
		require.Regexp(t, `^\w[\w-]{21}$`, string(text))

		var parsed brokerkit.TopicID
		require.NoError(t, parsed.UnmarshalText(text))
		require.Equal(t, id, parsed)
	}
}

func TestMalformedTopicIDsAreRefused(t *testing.T) {
	for _, text := range []string{"", "short", "AAAAAAAAAAAAAAAAAAAAAQ==", "AAAAAAAAAAAAAAAAAAAA+Q", "AAAAAAAAAAAAAAAAAAAAAQAA"} {
		var id brokerkit.TopicID
		require.ErrorContains(t, id.UnmarshalText([]byte(text)), "not 16 bytes", text)
	}
}

func TestPartitionsSortByTopicThenNumber(t *testing.T) {
	want := []brokerkit.TopicPartition{{Topic: "a", Partition: 2}, {Topic: "a", Partition: 10}, {Topic: "b"}}
	got := []brokerkit.TopicPartition{want[2], want[1], want[0]}
	slices.SortFunc(got, brokerkit.TopicPartition.Compare)
	require.Equal(t, want, got)
	require.Equal(t, "a-10", got[1].String())
}
