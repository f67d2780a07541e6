package consumercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

func TestTopicsWithChangesEqualTopicsMadeAfresh(t *testing.T) {
	topic := func(name string, id byte, partitions int32) Topic {
		return Topic{assignor.Topic{Name: name, Partitions: partitions}, brokerkit.TopicID{id}}
	}
	first := []Topic{topic("kept", 1, 1), topic("grown", 2, 1), topic("replaced", 3, 1), topic("deleted", 4, 1)}
	before := NewTopics(first)
	require.Same(t, before, before.With(first, nil))

	changed := []Topic{topic("grown", 2, 2), topic("replaced", 5, 1), topic("new", 6, 1)}
	after := before.With(changed, []string{"deleted"})
	require.Equal(t, NewTopics(append(changed, first[0])), after)
	require.Equal(t, NewTopics(first), before)
}
