package consumercore

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A claim is what a classic member's subscription says it owns.
type claim struct {
	owned      []Partition // sorted, and not nil
	generation int32       // in which it was given them, if it says
}

// readClassicMember decodes the subscription of a member's preferred protocol.
func readClassicMember(m ClassicMember, topics *Topics) (*subscription, claim, error) {
	if len(m.Protocols) == 0 {
		return nil, claim{}, errors.New("it has no protocol")
	}
	said, err := assignor.DecodeSubscription(m.Protocols[0].Metadata)
	if err != nil {
		return nil, claim{}, err
	}
	if len(said.Topics) > MaxTopics {
		return nil, claim{}, fmt.Errorf("it lists %d topics, and the limit is %d", len(said.Topics), MaxTopics)
	}
	owned, err := topics.identify(said.Owned)
	if err != nil {
		return nil, claim{}, err
	}
	sub := &subscription{
		instanceID:       m.InstanceID,
		clientID:         m.ClientID,
		clientHost:       m.ClientHost,
		rebalanceTimeout: asStoredTimeout(m.RebalanceTimeout),
		classic:          &classicMetadata{sessionTimeout: asStoredTimeout(m.SessionTimeout), protocols: m.Protocols},
	}
	// The decoded strings share a copy of all the metadata, which they would keep alive.
	sub.rack = strings.Clone(said.Rack)
	sub.setTopics(slicex.Map(said.Topics, strings.Clone))
	return sub, claim{owned, said.Generation}, nil
}

// identify is the reverse of [Topics.ByName]. Its result is not nil.
func (ts *Topics) identify(byName map[string][]int32) ([]Partition, error) {
	if n := (assignor.Share{Partitions: byName}).Len(); n > MaxOwned {
		return nil, fmt.Errorf("it lists %d partitions, and the limit is %d", n, MaxOwned)
	}
	partitions := []Partition{}
	for name, numbers := range byName {
		if t := ts.byName[name]; t != nil {
			for _, n := range numbers {
				partitions = append(partitions, Partition{t.ID, n})
			}
		}
	}
	slices.SortFunc(partitions, Partition.Compare)
	return slices.Compact(partitions), nil
}

// encodeClassicAssignment gives the assignment no newer a version than the member's subscription,
// since some clients refuse one that they do not know. All versions have the same fields.
func encodeClassicAssignment(topics *Topics, sorted []Partition, subscription []byte) ([]byte, error) {
	const versionBytes = 2
	encoded, err := assignor.EncodeAssignment(assignor.Share{Partitions: topics.ByName(sorted)})
	if err != nil {
		return nil, fmt.Errorf("encoding an assignment: %w", err)
	}
	if len(subscription) >= versionBytes && slices.Compare(subscription[:versionBytes], encoded[:versionBytes]) < 0 {
		copy(encoded, subscription[:versionBytes])
	}
	return encoded, nil
}
