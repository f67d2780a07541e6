package controller

import (
	"context"
	"errors"
	"log/slog"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A Placement returns the replicas of each new partition, the preferred leader
// first. The controller checks the result, and decides nothing else while it
// waits for it. The context ends with the controller's term.
type Placement func(ctx context.Context, req PlacementRequest) ([][]brokerkit.BrokerID, error)

// PlacementRequest asks where new partitions are to go.
type PlacementRequest struct {
	Topic string
	// First is the number of the first new partition, and Partitions how many there are.
	First             int32
	Partitions        int
	ReplicationFactor int
	// Brokers holds the live brokers, in order of id. If they are fewer than
	// ReplicationFactor, brokers that are down make up the number.
	Brokers []Candidate
}

// Candidate is a broker that may be given replicas.
type Candidate struct {
	ID   brokerkit.BrokerID
	Rack string
	// Replicas counts the partitions that it holds, Leaders those that prefer it.
	Replicas, Leaders int
}

// Spread is the default [Placement]. It puts each partition on as many racks as
// it can and, subject to that, shares replicas and leaders evenly.
func Spread(_ context.Context, req PlacementRequest) ([][]brokerkit.BrokerID, error) {
	return controllercore.Spread(controllercore.PlacementRequest{
		Topic: req.Topic, First: req.First, Partitions: req.Partitions, ReplicationFactor: req.ReplicationFactor,
		Brokers: slicex.Map(req.Brokers, func(c Candidate) controllercore.Candidate { return controllercore.Candidate(c) }),
	})
}

// bind adapts p for the core. The error goes to a client, so a panic's stack is logged and kept out
// of it.
func (p Placement) bind(ctx context.Context, log *slog.Logger) func(controllercore.PlacementRequest) ([][]brokerkit.BrokerID, error) {
	return func(req controllercore.PlacementRequest) (assignment [][]brokerkit.BrokerID, err error) {
		err = guard.Call("Placement", func() (err error) {
			assignment, err = p(ctx, PlacementRequest{
				Topic: req.Topic, First: req.First, Partitions: req.Partitions, ReplicationFactor: req.ReplicationFactor,
				Brokers: slicex.Map(req.Brokers, func(c controllercore.Candidate) Candidate { return Candidate(c) }),
			})
			return err
		})
		if logPanic(log, err) {
			return nil, errors.New("the placement panicked: see the controller's log")
		}
		return assignment, err
	}
}
