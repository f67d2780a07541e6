package schema

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTheEstimateCountsANameForEachElementUnderIt(t *testing.T) {
	layout := ParseLayout("1@1- [ s ( 4 ) ] 4")
	req := &kmsg.ElectLeadersRequest{Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "name", Partitions: make([]int32, 9)}}}
	w, err := layout.EstimateDecodedSize(req, req.AppendTo(nil), 10)
	require.NoError(t, err)
	require.Equal(t, DecodedSize{Elements: 10, Text: 40}, w)

	_, err = layout.EstimateDecodedSize(req, req.AppendTo(nil), 9)
	require.ErrorContains(t, err, "request.max.elements")
	_, err = ParseLayout("s 4 s s@3-").EstimateDecodedSize(&kmsg.HeartbeatRequest{Version: 4}, append(kbin.AppendUvarint(nil, 1+1<<15), make([]byte, 1<<15)...), 10)
	require.ErrorContains(t, err, "a string of 32768 bytes")
}
