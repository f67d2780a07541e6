package consumercore

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/assignor"
)

// A Strategy is an assignor that members can choose by name.
type Strategy struct {
	Name     string
	assignor assignor.Assignor
	userData UserDataFunc
}

// A UserDataFunc supplies a member's [assignor.Member.UserData], which the protocol does not carry.
type UserDataFunc func(context.Context, Identity) ([]byte, error)

// An Identity says who a member is.
type Identity struct {
	MemberID, InstanceID string
	ClientID, ClientHost string
	Rack                 string
}

func (m *member) identity() Identity {
	sub := m.subscription
	return Identity{MemberID: m.id, InstanceID: sub.instanceID, ClientID: sub.clientID, ClientHost: sub.clientHost, Rack: sub.rack}
}

// DefaultStrategies returns Kafka's two: "uniform", which is [assignor.Sticky], and "range".
func DefaultStrategies() []Strategy {
	return []Strategy{
		{Name: "uniform", assignor: assignor.Sticky()},
		{Name: "range", assignor: assignor.Range()},
	}
}

// NewStrategy returns the strategy that runs a. If userData is nil it refuses an
// [assignor.Joiner], which would assign without the data that it expects.
func NewStrategy(a assignor.Assignor, userData UserDataFunc) (Strategy, error) {
	_, sendsData := a.(assignor.Joiner)
	// These two send only what the member owns, which the coordinator knows.
	isSticky := a == assignor.Sticky() || a == assignor.CooperativeSticky()
	if sendsData && !isSticky && userData == nil {
		return Strategy{}, fmt.Errorf("coordinator: assignor %q uses members' data, and no hook supplies it", a.Name())
	}
	return Strategy{Name: a.Name(), assignor: a, userData: userData}, nil
}

// Strategy returns the strategy that most members name. The earlier one wins a tie.
func (g *Group) Strategy(strategies []Strategy) Strategy {
	chosen := strategies[0]
	for _, s := range strategies[1:] {
		if g.votes[s.Name] > g.votes[chosen.Name] {
			chosen = s
		}
	}
	return chosen
}
