package peerlimit

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestEachEntryOfJSONIsPaidForAndTextIsNot(t *testing.T) {
	const n = 1000
	for message, atLeast := range map[string]int64{
		`{"a":[` + strings.Repeat(`{},`, n) + `{}]}`:               n * itemCost,
		`{"a":[{"b":[` + strings.Repeat(`[],`, n) + `[]]}]}`:       n * nestedCost,
		`{"a\"":"\\","b":[` + strings.Repeat(`null,`, n) + `1]}`:   n * itemCost,
		`{"a":[{"b":{` + strings.Repeat(`"k":"",`, n) + `"":1}}]}`: n * nestedCost,
	} {
		require.GreaterOrEqual(t, JSONCost([]byte(message)), atLeast)
	}
	text := `{"a":"` + strings.Repeat(`[{,\"`, n) + `"}`
	require.EqualValues(t, len(text), JSONCost([]byte(text)))
}

// value draws anything that MessagePack can hold, and counts the elements of its arrays.
func value(t *rapid.T, depth int, elements *int64) any {
	length := rapid.SampledFrom([]int{0, 3, 20, 300, 70_000}[:5-min(2*depth, 3)]).Draw(t, "length")
	switch kind := rapid.IntRange(0, 6-depth/2*2).Draw(t, "kind"); kind {
	case 0:
		return rapid.Int64().Draw(t, "integer")
	case 1:
		return rapid.Float64().Draw(t, "float")
	case 2:
		return strings.Repeat("\xdd", length)
	case 3:
		return []byte(strings.Repeat("\x9f", length))
	case 4:
		*elements += int64(length)
		return make([]bool, length)
	case 5:
		*elements += 2
		return []any{value(t, depth+1, elements), value(t, depth+1, elements)}
	default:
		return map[string]any{"a": value(t, depth+1, elements), "b": value(t, depth+1, elements)}
	}
}

func TestEachElementOfMessagePackIsCounted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			elements int64
			message  []byte
		)
		codec.NewEncoderBytes(&message, &codec.MsgpackHandle{WriteExt: true}).MustEncode(value(t, 0, &elements))
		require.Equal(t, elements*elementCost, MsgpackCost(message))
		require.LessOrEqual(t, MsgpackCost(message[:rapid.IntRange(0, len(message)).Draw(t, "cut")]), elements*elementCost)
	})
}
