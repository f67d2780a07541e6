package client

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// failsChecksum reports whether franz-go found a batch damaged. It has no error type for that, so the text
// is matched.
func failsChecksum(err error) bool {
	return err != nil && strings.Contains(err.Error(), "does not match calculated crc")
}

// checksumError is the error for a batch that changed after the broker last verified it, or in transit.
func checksumError(tp partition, offset int64) error {
	const advice = "run this again in a minute, when the broker verifies it anew and repairs it from any sound copy"
	return refusal("partition "+tp.String(), kerr.CorruptMessage, fmt.Sprintf("the batch at offset %d fails its checksum; %s", offset, advice))
}
