package fetchtag

import "github.com/twmb/franz-go/pkg/kmsg"

// The tags that a queue's worker puts in a ShareFetch. Package wiring explains the fields of the same names.
const (
	// WaitOnly is on the request, and is empty.
	WaitOnly = 30010
	// Cached is on a partition, and holds the header of a batch.
	Cached = 30011
	// Cause is on an acknowledgement, and holds text.
	Cause = 30012
	// Refund is on an acknowledgement, and is empty.
	Refund = 30013
	// Late is on an acknowledgement, and holds FormerMember.
	Late = 30014
	// Unreceived is on an acknowledgement, and is empty.
	Unreceived = 30015
)

// Has reports whether a tag is present.
func Has(tags *kmsg.Tags, wanted uint32) (found bool) {
	tags.Each(func(tag uint32, _ []byte) { found = found || tag == wanted })
	return found
}

// Value returns a tag's value, or nil if it is absent.
func Value(tags *kmsg.Tags, wanted uint32) (found []byte) {
	tags.Each(func(tag uint32, value []byte) {
		if tag == wanted {
			found = value
		}
	})
	return found
}
