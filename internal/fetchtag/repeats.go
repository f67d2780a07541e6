package fetchtag

import "github.com/twmb/franz-go/pkg/kmsg"

// repeatsTag is an empty field of a Produce request. It has the leader append every batch that the
// request has for a partition, in order, where Kafka keeps only the last.
const repeatsTag = 30060

// AllowRepeats adds that field.
func AllowRepeats(req *kmsg.ProduceRequest) { req.UnknownTags.Set(repeatsTag, []byte{}) }

// AllowsRepeats reports whether a request has it.
func AllowsRepeats(req *kmsg.ProduceRequest) (allows bool) {
	req.UnknownTags.Each(func(tag uint32, _ []byte) { allows = allows || tag == repeatsTag })
	return allows
}
