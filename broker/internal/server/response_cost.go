package server

// A handler whose response grows with what the broker holds spends these from its allowance. Each
// is the bytes that it takes to describe one thing, first as structures and then encoded.
const (
	topicCost     = 256
	partitionCost = 256
	settingCost   = 192
	// sessionPartitionCost is for a partition that a fetch takes from its session.
	sessionPartitionCost = 384
	// entryCost is for a group, a member, an offset, a rule or a rejected record.
	entryCost = 320
)

// textCost is for text that the broker already holds, and copies into a buffer that may double.
func textCost(bytes int) int64 { return 2 * int64(bytes) }
