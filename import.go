package brokerkit

// ImportState is the controller's record of a topic that is being copied from another cluster, or
// once was. Until Done is set, the topic takes no write but the import's, and neither retention nor
// compaction runs on it. Package broker/importer keeps it up to date.
type ImportState struct {
	// Source identifies the other cluster and its topic. It never changes.
	Source string `json:"source"`
	// Run rises by one each time an import begins or resumes, which fences the earlier runs. Owner
	// is random, and tells a run's repeated request from a rival's.
	Run   int64  `json:"run"`
	Owner string `json:"owner"`
	// Done is set at the cut-over, and is never cleared.
	Done bool `json:"done,omitzero"`

	// LeaderEpoch is above that of every imported batch. The controller keeps each partition's at
	// least this high.
	LeaderEpoch int32 `json:"leader_epoch"`
	// MaxProducerID is the highest in any imported batch. The cluster then gives out only higher ones.
	MaxProducerID int64 `json:"max_producer_id,omitzero"`

	// Verified holds, by partition, the offset below which both clusters were found to agree. After
	// the cut-over, that is where the source ended.
	Verified []int64 `json:"verified,omitzero"`
	// CaughtUp is a Unix time in milliseconds. All that the source had by then is verified.
	CaughtUp int64 `json:"caught_up,omitzero"`
}

// InProgress reports whether the topic awaits its cut-over. A nil state does not.
func (s *ImportState) InProgress() bool { return s != nil && !s.Done }

// ImportChange replaces the [ImportState] of one topic.
type ImportChange struct {
	TopicID TopicID `json:"topic_id"`
	// State must have the present state's Run and Owner, or else the next Run.
	State ImportState `json:"state"`
	// Remove leaves the topic with no state, as if the import had never begun.
	Remove bool `json:"remove,omitzero"`
}
