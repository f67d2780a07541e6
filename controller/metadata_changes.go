package controller

// TopicChanges compares m with an earlier view, which may be nil. It returns, in no order, the
// topics that are new or may differ in any way, and the names that no topic has any longer. It
// does not look at partitions.
func (m *Metadata) TopicChanges(since *Metadata) (changed []*Topic, deleted []string) {
	if since == nil {
		since = new(Metadata)
	}
	// An image shares with the one before it each topic that has not changed.
	for name, t := range m.image.Topics {
		if since.image.Topics[name] != t {
			changed = append(changed, (*Topic)(t))
		}
	}
	for name := range since.image.Topics {
		if m.image.Topics[name] == nil {
			deleted = append(deleted, name)
		}
	}
	return changed, deleted
}
