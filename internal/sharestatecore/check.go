package sharestatecore

import "fmt"

// Check returns an error if an invariant is broken. It is for use between events.
func (s *Shard) Check() error {
	var usage Usage
	for key, e := range s.entries {
		usage = usage.Plus(usageOf(key, e))
		switch state := e.state(); {
		case e.WrittenEpoch > e.LeaderEpoch:
			return fmt.Errorf("%s was written by a leader that has not read it: %+v", key, state)
		case !ascends(state.Ranges) || len(state.Ranges) > 0 && state.Ranges[0].First < e.StartOffset:
			return fmt.Errorf("the ranges of %s do not ascend from its start: %+v", key, state)
		}
	}
	switch {
	case usage != s.usage:
		return fmt.Errorf("the shard holds %+v, but counts %+v", usage, s.usage)
	case s.pruning.journal.records < usage.Keys:
		return fmt.Errorf("the journal is counted as %d records, for %d keys", s.pruning.journal.records, usage.Keys)
	}
	return nil
}
