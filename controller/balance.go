package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	opRetireBroker     op = "retire_broker"
	opCancelRetirement op = "cancel_retirement"
	opUnregisterBroker op = "unregister_broker"
	opRebalance        op = "rebalance"
	opCancelRebalance  op = "cancel_rebalance"
	opRebalanceInput   op = "rebalance_input"
	opBalanceStatus    op = "balance_status"
)

// balanceRequest has the fields of those operations.
type balanceRequest struct {
	Broker     brokerkit.BrokerID `json:"broker,omitzero"`
	AcceptLoss bool               `json:"accept_loss,omitzero"`
	Throttle   int64              `json:"throttle,omitzero"`
}

// Unthrottled is the throttle that lets replicas be copied as fast as they can.
const Unthrottled = -1

var (
	// ErrRetirementBlocked means that the controller has done all that it can for a retirement, and the
	// text says what is in the way. The broker is still retiring, and that goes on once the way is clear.
	ErrRetirementBlocked = errors.New("the retirement is blocked")
	// ErrCancelled means that another call cancelled the retirement or the rebalance.
	ErrCancelled = errors.New("it was cancelled")
)

// RebalanceOptions are the options of [Node.Rebalance].
type RebalanceOptions struct {
	// Throttle is the bytes a second at which each broker sends new replicas, and receives them. It
	// applies to all the controller's own moves, until none is left. Zero keeps the rate in force,
	// which is at first replica.rebalance.throttled.rate.
	Throttle int64
	// NoWait returns once the controller has taken the work on.
	NoWait bool
	// Progress, unless nil, is called about once a second while the call waits.
	Progress func(BalanceStatus)
}

// RetireOptions are the options of [Node.RetireBroker].
type RetireOptions struct {
	// AcceptLoss lets the retirement drop records that only this broker has, if they cannot be copied.
	AcceptLoss bool
	// These are as in [RebalanceOptions].
	Throttle int64
	NoWait   bool
	Progress func(BalanceStatus)
}

// BalanceStatus is the brokers, and the progress of the moves that the controller makes by itself.
type BalanceStatus struct {
	// Rebalancing is set from when a rebalance is asked for until it ends. Cancelled is then set if
	// this controller cancelled it.
	Rebalancing bool `json:"rebalancing"`
	Cancelled   bool `json:"cancelled,omitzero"`
	// Moves counts the partitions that are moving or planned to. Stalled counts those of them that
	// wait for a broker that is down or full.
	Moves   int `json:"moves"`
	Stalled int `json:"stalled"`
	// Blocked is set if no move can go on and damage is a cause, and names it.
	Blocked string `json:"blocked,omitzero"`
	// BytesLeft is about how much they have yet to copy.
	BytesLeft int64 `json:"bytes_left"`
	// Throttle is in bytes a second, or zero if there is none.
	Throttle int64 `json:"throttle"`
	// Brokers holds every broker that has ever registered and is not unregistered, in order of id.
	Brokers []BrokerStatus `json:"brokers"`
}

// BrokerStatus is a broker that has registered, now or in the past.
type BrokerStatus struct {
	ID               brokerkit.BrokerID `json:"id"`
	Addr             string             `json:"address"`
	Rack             string             `json:"rack,omitzero"`
	Up               bool               `json:"up"`
	Retiring         bool               `json:"retiring"`
	Retired          bool               `json:"retired"`
	Replicas         int                `json:"replicas"`
	PreferredLeaders int                `json:"preferred_leaders"`
	// Blocked says what a retirement waits for, once nothing else is left to do.
	Blocked string `json:"blocked,omitzero"`
}

// RetirementDone reports whether a broker is retired. Its error, [ErrRetirementBlocked] or
// [ErrCancelled], means that waiting will not be enough.
func (s BalanceStatus) RetirementDone(id brokerkit.BrokerID) (bool, error) {
	i := slices.IndexFunc(s.Brokers, func(b BrokerStatus) bool { return b.ID == id })
	switch {
	case i < 0 || !s.Brokers[i].Retiring && !s.Brokers[i].Retired:
		return false, fmt.Errorf("broker %d is not retiring: %w", id, ErrCancelled)
	case s.Brokers[i].Blocked != "":
		return false, fmt.Errorf("broker %d: %w: %s", id, ErrRetirementBlocked, s.Brokers[i].Blocked)
	}
	return s.Brokers[i].Retired, nil
}

// RebalanceDone reports whether no rebalance is under way. Its error means that waiting will not be
// enough: it is [ErrCancelled], or says what blocks the moves.
func (s BalanceStatus) RebalanceDone() (bool, error) {
	if s.Cancelled {
		return false, fmt.Errorf("the rebalance did not finish: %w", ErrCancelled)
	}
	if s.Rebalancing && s.Blocked != "" {
		return false, fmt.Errorf("the rebalance is blocked, and goes on once the way is clear: %s", s.Blocked)
	}
	return !s.Rebalancing, nil
}

// RetireBroker takes a broker out of the cluster for good, whether it is up or down. Its replicas move to
// other brokers, it loses any vote in the store, and its id is never given a replica again. It is
// refused with [ErrInvalidReplicationFactor] if too few brokers would remain.
//
// The controller does the work, which goes on if ctx ends or the controller changes. Call again to go
// on waiting, or to change the options. A replica that may have the only copy of some records stays,
// and the call gives [ErrRetirementBlocked], unless the options accept their loss.
func (n *Node) RetireBroker(ctx context.Context, id brokerkit.BrokerID, opts RetireOptions) error {
	_, err := n.balanceCall(ctx, opRetireBroker, balanceRequest{Broker: id, AcceptLoss: opts.AcceptLoss, Throttle: opts.Throttle})
	if err != nil || opts.NoWait {
		return err
	}
	return n.awaitBalance(ctx, opts.Progress, func(s BalanceStatus) (bool, error) { return s.RetirementDone(id) })
}

// CancelRetirement keeps a broker that is retiring, and undoes the moves off it that have not finished.
// It is refused once the broker is retired.
func (n *Node) CancelRetirement(ctx context.Context, id brokerkit.BrokerID) error {
	_, err := n.balanceCall(ctx, opCancelRetirement, balanceRequest{Broker: id})
	return err
}

// UnregisterBroker forgets a broker that is down and has no replicas, and refuses any other with
// [ErrInvalidRequest]. It is given none until it starts again, so unlike a retired broker's its id can be
// used again. It keeps any vote in the store.
func (n *Node) UnregisterBroker(ctx context.Context, id brokerkit.BrokerID) error {
	_, err := n.balanceCall(ctx, opUnregisterBroker, balanceRequest{Broker: id})
	return err
}

// Rebalance evens out the bytes, replicas and leaders of the brokers that are up, with few moves, and puts
// no partition on fewer racks. It leaves alone a partition that has a replica on a broker that is down.
//
// The controller does the work, which goes on if ctx ends or the controller changes. Call again to go
// on waiting, or to change the throttle.
func (n *Node) Rebalance(ctx context.Context, opts RebalanceOptions) error {
	_, err := n.balanceCall(ctx, opRebalance, balanceRequest{Throttle: opts.Throttle})
	if err != nil || opts.NoWait {
		return err
	}
	return n.awaitBalance(ctx, opts.Progress, BalanceStatus.RebalanceDone)
}

// CancelRebalance ends any rebalance, and undoes those of its moves that have not finished.
func (n *Node) CancelRebalance(ctx context.Context) error {
	_, err := n.balanceCall(ctx, opCancelRebalance, balanceRequest{})
	return err
}

// BalanceStatus asks the controller for the brokers, and for the progress of retirements and of a rebalance.
func (n *Node) BalanceStatus(ctx context.Context) (BalanceStatus, error) {
	r, err := n.balanceCall(ctx, opBalanceStatus, balanceRequest{})
	if err != nil {
		return BalanceStatus{}, err
	}
	s := r.Balance
	status := BalanceStatus{
		Rebalancing: s.Rebalancing, Cancelled: s.Cancelled, Moves: s.Moves, Stalled: s.Stalled, Throttle: s.Throttle,
		BytesLeft: s.QueuedBytes,
		Brokers:   slicex.Map(s.Brokers, func(b controllercore.BrokerStatus) BrokerStatus { return BrokerStatus(b) }),
	}
	n.addCopyProgress(ctx, &status)
	return status, nil
}

func (n *Node) balanceCall(ctx context.Context, o op, req balanceRequest) (reply, error) {
	r, err := n.adminCall(ctx, request{Op: o, Balance: req})
	if errors.Is(err, ErrInvalidRequest) { // a controller of format 1 may not know the operation
		if tooOld := controllercore.RefuseBalance("retiring, unregistering or rebalancing", n.Metadata().Format); tooOld != nil {
			err = tooOld
		}
	}
	return r, err
}

// awaitBalance polls the status until done says so.
func (n *Node) awaitBalance(ctx context.Context, progress func(BalanceStatus), done func(BalanceStatus) (bool, error)) error {
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		status, err := n.BalanceStatus(ctx)
		if err != nil {
			return err
		}
		if progress != nil {
			progress(status)
		}
		if finished, err := done(status); finished || err != nil {
			return err
		}
		if !syncx.Sleep(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// dispatchBalance is the part of [term.dispatch] for the operations of this file.
func (t *term) dispatchBalance(now time.Time, o op, req balanceRequest) (r reply, err error) {
	switch o {
	case opRetireBroker:
		err = t.core.RetireBroker(now, req.Broker, req.AcceptLoss, req.Throttle)
	case opCancelRetirement:
		err = t.core.CancelRetirement(now, req.Broker)
	case opUnregisterBroker:
		err = t.core.UnregisterBroker(req.Broker)
	case opRebalance:
		err = t.core.Rebalance(now, req.Throttle)
	case opCancelRebalance:
		t.core.CancelRebalance(now)
	case opRebalanceInput:
		r.Cluster, err = t.core.RebalanceInput(now)
	default:
		r.Balance = t.core.BalanceStatus(now)
	}
	return r, err
}
