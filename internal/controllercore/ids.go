package controllercore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// ids is a short list of distinct brokers. Once made it is never changed in
// place, so records, drafts and images share it freely.
type ids []brokerkit.BrokerID

func (s ids) has(id brokerkit.BrokerID) bool { return slices.Contains(s, id) }

func (s ids) distinct() bool { return len(slices.Compact(slices.Sorted(slices.Values(s)))) == len(s) }

func (s ids) where(keep func(brokerkit.BrokerID) bool) ids {
	var kept ids
	for _, id := range s {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func (s ids) without(others ...brokerkit.BrokerID) ids {
	return s.where(func(id brokerkit.BrokerID) bool { return !slices.Contains(others, id) })
}

// with returns s followed by those of others that it lacks.
func (s ids) with(others ...brokerkit.BrokerID) ids {
	return slices.Concat(s, ids(others).without(s...))
}

// rotated returns s starting from its nth member, which spreads preferred leaders.
func (s ids) rotated(n int32) ids {
	if len(s) == 0 {
		return nil
	}
	first := int(n) % len(s)
	return slices.Concat(s[first:], s[:first])
}
