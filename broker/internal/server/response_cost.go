package server

// What a response takes to describe each of these, as structures and then encoded.
const (
	topicCost     = 256
	partitionCost = 256
	settingCost   = 192
	// sessionPartitionCost is for a partition that a fetch takes from its session.
	sessionPartitionCost = 384
	// entryCost is for a group, a member, an offset, a rule or a rejected record.
	entryCost = 320
)

// textCost is for text that the broker holds already, and copies into a growing response.
func textCost(bytes int) int64 { return 2 * int64(bytes) }
