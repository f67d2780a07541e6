package client

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// failsChecksum reports whether the client found a batch damaged. It has no type for that.
func failsChecksum(err error) bool {
	return err != nil && strings.Contains(err.Error(), "does not match calculated crc")
}

// sentDamaged is for a batch that changed after the broker last verified it, or on the way.
func sentDamaged(tp partition, offset int64) error {
	const advice = "run this again in a minute, when the broker verifies it anew and repairs it from any sound copy"
	return refusal("partition "+tp.String(), kerr.CorruptMessage, fmt.Sprintf("the batch at offset %d fails its checksum; %s", offset, advice))
}
