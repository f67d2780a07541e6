package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/wiring"
)

// sessionTimeout is how long a member may go without a heartbeat or a commit.
const sessionTimeout = 30 * time.Second

// atCoordinator serves a request if this broker has its group, and redirects it if not.
func (b broker) atCoordinator(serve handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		owner, err := b.Groups.Find(r.Context(), r.PathValue("group"))
		if err != nil || b.redirected(w, r, owner) {
			return err
		}
		return serve(w, r)
	}
}

// join waits for the group to rebalance, and answers with the member's partitions.
func (b broker) join(w http.ResponseWriter, r *http.Request) error {
	member, err := decode[assignor.Member](r)
	if err != nil {
		return err
	}
	assignment, err := b.Groups.Subscribe(r.Context(), wiring.Subscription{
		Group: r.PathValue("group"), Member: member, Strategy: assignor.Sticky(), SessionTimeout: sessionTimeout,
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(assignment)
}

// progress is what a member sends between rebalances. A heartbeat has only the first two fields.
type progress struct {
	MemberID   string
	Generation int32
	brokerkit.TopicPartition
	Offset int64 // of the next event to read
}

func (p progress) of(group string) coordinator.Membership {
	return coordinator.Membership{Group: group, MemberID: p.MemberID, Generation: p.Generation}
}

func (b broker) heartbeat(_ http.ResponseWriter, r *http.Request) error {
	p, err := decode[progress](r)
	if err != nil {
		return err
	}
	return b.Groups.Heartbeat(r.Context(), p.of(r.PathValue("group")))
}

// commit stores an offset as safely as an event. The generation keeps out a member
// whose partitions have since gone to another.
func (b broker) commit(_ http.ResponseWriter, r *http.Request) error {
	p, err := decode[progress](r)
	if err != nil {
		return err
	}
	refusals, err := b.Groups.Commit(r.Context(), p.of(r.PathValue("group")), coordinator.Offset{
		TopicPartition: p.TopicPartition, Offset: p.Offset, LeaderEpoch: coordinator.NoLeaderEpoch,
	})
	return errors.Join(append(refusals, err)...)
}

func (b broker) offsets(w http.ResponseWriter, r *http.Request) error {
	offsets, err := b.Groups.Offsets(r.Context(), r.PathValue("group"), nil)
	if err != nil {
		return err
	}
	next := map[string]int64{}
	for _, o := range offsets {
		next[fmt.Sprint(o.TopicPartition)] = o.Offset
	}
	return json.NewEncoder(w).Encode(next)
}
