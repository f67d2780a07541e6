package controllercore

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// The balancer: the moves that the controller makes by itself.
//
// It moves replicas off the brokers that are leaving (see retire.go), and evens out the others when a
// rebalance is asked for. The goal is that the work goes on through interrupts and failovers, and leaves
// nothing behind. So only the intent is stored, in the brokers' records and in [balanceKey]. Each
// controller makes its own plan from the cluster as it finds it:
//
//  1. The core hands its driver a [BalanceJob]. The driver asks the brokers for the sizes of their
//     logs and runs the planner, outside the term's loop.
//  2. The plan becomes a queue, which is thrown away whenever a broker comes, goes or fills up.
//  3. A few moves at a time start as ordinary reassignments (balancer_moves.go). So an old replica goes
//     only once the new one has copied and verified the whole log, and is in sync.
//
// Such a move is marked Managed in its partition's record, and brokers throttle it for that alone. The
// throttle therefore ends with the move, and no setting is written.

const balanceKey = "/state/balance"

const (
	// balanceInterval is the time between steps while there is work, and blockedInterval while none of
	// it can be done. balanceWakeDelay is the time from an event to the next step.
	balanceInterval  = time.Second
	blockedInterval  = 5 * time.Second
	balanceWakeDelay = 20 * time.Millisecond
	// joinDelay lets brokers that are started together share one automatic rebalance.
	joinDelay = 10 * time.Second
)

const rebalanceFinished Reason = "rebalance finished"

// balanceRecord is the value of [balanceKey], which is absent while the record is zero.
type balanceRecord struct {
	Version   int  `json:"version"`
	Rebalance bool `json:"rebalance,omitempty"`
	// NotBefore delays the rebalance's plan. It is in Unix milliseconds.
	NotBefore int64 `json:"not_before,omitempty"`
	// Throttle, unless zero, overrides the setting until all the work is done. Negative means none.
	Throttle int64 `json:"throttle,omitempty"`
}

type balancer struct {
	balanceRecord
	// settings holds the broker settings in force on the controller.
	settings settings.Broker

	// plannedFor holds the brokers as the queue's plan saw them. rebalancePlanned is set if that plan
	// was the rebalance's, and did more than empty the brokers that are leaving.
	plannedFor       []rebalance.Broker
	rebalancePlanned bool
	queue            []queuedMove
	// moving holds the partitions that are Managed, with their sizes if this term started the move.
	moving map[*partition]int64
	// cancelled is set if this term's last rebalance was.
	cancelled bool

	// job is the one job that is out, and jobTaken is set once the driver has it.
	job      *BalanceJob
	jobTaken bool

	nextStep, nextJob time.Time
}

// BalanceJob is slow work for the driver: either a plan to make, or a vote to remove.
type BalanceJob struct {
	// Cluster, unless nil, lacks only the partitions' sizes. The outcome goes to [Core.FinishPlan].
	Cluster *rebalance.Cluster
	// Voter is otherwise a broker that must have no vote in the store. The outcome goes to
	// [Core.FinishVoteRemoval].
	Voter brokerkit.BrokerID
}

// TakeBalanceJob returns the next job, or nil. Call it once a step's writes have succeeded. There is no
// other job until its outcome has been given.
func (c *Core) TakeBalanceJob() *BalanceJob {
	if c.balancer.job == nil || c.balancer.jobTaken {
		return nil
	}
	c.balancer.jobTaken = true
	return c.balancer.job
}

// endJob returns the job that was out.
func (c *Core) endJob(now time.Time) *BalanceJob {
	b := &c.balancer
	job := b.job
	b.job = nil
	b.jobTaken = false
	b.nextJob = now.Add(balanceInterval)
	c.wakeBalancer(now)
	return job
}

// checkBalanceAllowed refuses a request for the balancer while it cannot run.
func (c *Core) checkBalanceAllowed(what string) error {
	if err := RefuseBalance(what, c.cfg.Format); err != nil {
		return err
	}
	if c.restore != nil {
		return refusef(ErrInvalidRequest, "%s must wait, since the restored store may be wrong about where the records are: run `brokerkit restore status`", what)
	}
	return nil
}

// RefuseBalance returns an error unless the format has the balancer.
func RefuseBalance(what string, format int) error {
	if format >= BalanceFormat {
		return nil
	}
	return needFormat(what, BalanceFormat, format)
}

// Rebalance begins a rebalance, unless one is under way. throttle is as in [balanceRecord], and zero
// leaves it as it is.
func (c *Core) Rebalance(now time.Time, throttle int64) error {
	if err := c.checkBalanceAllowed("a rebalance"); err != nil {
		return err
	}
	if !c.balancer.Rebalance {
		c.dropPlan()
		c.log.Info("rebalance began")
	}
	c.balancer.cancelled = false
	c.forgetFailedCopies()
	c.setBalanceRecord(now, balanceRecord{Rebalance: true, Throttle: cmp.Or(throttle, c.balancer.Throttle)})
	return nil
}

// CancelRebalance ends any rebalance, and undoes those of its moves that have not finished.
func (c *Core) CancelRebalance(now time.Time) {
	if !c.balancer.Rebalance {
		return
	}
	c.balancer.cancelled = true
	c.setBalanceRecord(now, balanceRecord{Throttle: c.balancer.Throttle})
	c.dropPlan()
	for p := range c.balancer.moving {
		if !slices.ContainsFunc(p.Removing, func(id brokerkit.BrokerID) bool { return c.isLeaving(now, id) }) {
			c.cancelManagedMove(now, p)
		}
	}
	c.log.Info("rebalance cancelled")
}

// rebalanceForNewcomer begins an automatic rebalance if a broker that is about to be admitted is new,
// or has been dead for long enough to lose its replicas.
func (c *Core) rebalanceForNewcomer(now time.Time, id brokerkit.BrokerID) {
	b := &c.balancer
	newcomer := c.brokers[id] == nil || c.brokers[id].Retirement == "" && c.isLeaving(now, id)
	running := b.Rebalance && b.NotBefore <= now.UnixMilli() // and so about to be planned again
	if !newcomer || running || !c.balancesAutomatically() || c.partitionCount == 0 {
		return
	}
	b.cancelled = false
	c.setBalanceRecord(now, balanceRecord{Rebalance: true, NotBefore: now.Add(joinDelay).UnixMilli(), Throttle: b.Throttle})
	c.log.Info("a broker has joined, so a rebalance will begin", "id", id, "in", joinDelay)
}

func (c *Core) balancesAutomatically() bool {
	return c.balancer.settings.AutoReplicaRebalance && c.cfg.Format >= BalanceFormat
}

func (c *Core) setBalanceRecord(now time.Time, record balanceRecord) {
	if record != (balanceRecord{}) {
		record.Version = stateVersion
	}
	if record != c.balancer.balanceRecord {
		c.balancer.balanceRecord = record
		c.dirty.balance = true
		c.wakeBalancer(now)
	}
}

// flushBalance must come before the brokers' records, so that a newcomer's rebalance is not lost.
func (c *Core) flushBalance(s *Step) {
	switch {
	case !c.dirty.balance:
	case c.balancer.balanceRecord == balanceRecord{}:
		s.write(Write{Key: balanceKey})
	default:
		s.write(Write{balanceKey, encode(c.balancer.balanceRecord)})
	}
}

// configureBalancer takes up the broker settings.
func (c *Core) configureBalancer(now time.Time) {
	c.balancer.settings = settings.ForBroker(c.settingsLayers()...)
	if err := RefuseBalance("auto.replica.rebalance.enable", c.cfg.Format); err != nil && c.balancer.settings.AutoReplicaRebalance {
		c.log.Warn("replicas are not rebalanced automatically yet", "reason", err)
	}
	c.wakeBalancer(now)
}

// moveRate returns the bytes a second at which each broker sends managed moves, and receives them.
// It is zero for no limit.
func (c *Core) moveRate() int64 {
	rate := cmp.Or(c.balancer.Throttle, c.balancer.settings.RebalanceThrottleRate)
	if rate < 0 || rate == math.MaxInt64 || c.cfg.Format < BalanceFormat {
		return 0
	}
	return rate
}

func (c *Core) wakeBalancer(now time.Time) {
	if c.cfg.Format >= BalanceFormat {
		c.balancer.nextStep = earlier(c.balancer.nextStep, now.Add(balanceWakeDelay))
	}
}

// stepBalancer does the work that can be done now, and sets the time of the next step.
func (c *Core) stepBalancer(now time.Time) {
	b := &c.balancer
	b.nextStep = time.Time{}
	if c.restore == nil && c.graceUntil.IsZero() { // otherwise it is not known who has what, or who is up
		c.advanceMoves(now)
	}
	idle := true
	stepAfter := func(interval time.Duration) {
		idle = false
		b.nextStep = earlier(b.nextStep, now.Add(interval))
	}
	if b.Rebalance || len(b.moving) > 0 {
		stepAfter(balanceInterval)
	}
	for id, known := range c.brokers {
		hasWork := known.Retirement == Retiring || c.isLeaving(now, id) && c.brokerLoads[id].replicas > 0
		switch abandoned := c.abandonedAt(known); {
		case hasWork && known.blocked != "":
			stepAfter(blockedInterval)
		case hasWork:
			stepAfter(balanceInterval)
		case abandoned.After(now):
			b.nextStep = earlier(b.nextStep, abandoned)
		}
	}
	if idle {
		c.setBalanceRecord(now, balanceRecord{})
	}
}

func (c *Core) advanceMoves(now time.Time) {
	b := &c.balancer
	c.cancelHopelessMoves(now)
	brokers := c.plannerBrokers(now)
	if !slices.Equal(brokers, b.plannedFor) {
		c.dropPlan()
	}
	c.startQueuedMoves(now)
	c.forgetRetiredRemovals(now)
	if len(b.queue) > 0 {
		return
	}
	canDrain := c.reviewLeavers(now, brokers)
	if b.Rebalance && b.rebalancePlanned && !c.hasUnfinishedMoves() {
		c.finishRebalance(now)
	}
	if b.job != nil || now.Before(b.nextJob) {
		return
	}
	switch id, emptied := c.emptiedRetiree(); {
	case b.Rebalance && !b.rebalancePlanned && b.NotBefore <= now.UnixMilli():
		b.job = &BalanceJob{Cluster: c.plannerCluster(now, false)}
	case canDrain:
		b.job = &BalanceJob{Cluster: c.plannerCluster(now, true)}
	case emptied:
		b.job = &BalanceJob{Voter: id}
	}
}

func (c *Core) finishRebalance(now time.Time) {
	c.setBalanceRecord(now, balanceRecord{Throttle: c.balancer.Throttle})
	for p := range c.allPartitions {
		if !p.damaged && c.isActive(p.Replicas[0]) && !now.Before(c.probationEnd(c.brokers[p.Replicas[0]])) {
			_ = c.electPreferred(now, p, rebalanceFinished) // most need none
		}
	}
	c.log.Info("rebalance finished")
}

func (c *Core) dropPlan() {
	c.balancer.queue = nil
	c.balancer.plannedFor = nil
	c.balancer.rebalancePlanned = false
}

// plannerBrokers returns the brokers that are not retired, in order of id.
func (c *Core) plannerBrokers(now time.Time) (brokers []rebalance.Broker) {
	for _, id := range sortedKeys(c.brokers) {
		b := rebalance.Broker{ID: id, Rack: c.brokers[id].Rack}
		switch {
		case c.isRetired(id):
			continue
		case c.isLeaving(now, id):
			b.State = rebalance.Leaving
		case c.hasRoom(id) && !c.brokers[id].failedCopy && c.brokerLoads[id].replicas < c.partitionLimit(id):
			b.State = rebalance.Up
		case c.isActive(id):
			b.State = rebalance.Full
		}
		brokers = append(brokers, b)
	}
	return brokers
}

// plannerCluster describes the cluster as it will be once the moves under way have finished. It leaves out
// the partitions that have a replica to move and no leader to copy it from.
func (c *Core) plannerCluster(now time.Time, drainOnly bool) *rebalance.Cluster {
	cluster := &rebalance.Cluster{Brokers: c.plannerBrokers(now), DrainOnly: drainOnly}
	leaving := brokersIn(cluster.Brokers, rebalance.Leaving)
	for _, name := range sortedKeys(c.topics) {
		for _, p := range c.topics[name].partitions {
			offline := p.Leader == brokerkit.NoBroker
			if p.damaged || offline && slices.ContainsFunc(p.Replicas, leaving.has) {
				continue
			}
			sound := !offline && !slices.ContainsFunc(p.Replicas, p.mayHaveOnlyCopy) && len(p.Replicas.where(c.isActive)) == len(p.Replicas)
			cluster.Partitions = append(cluster.Partitions, rebalance.Partition{
				TopicPartition: p.name(), Replicas: p.target(), Pinned: !sound || p.Original != nil,
			})
		}
	}
	return cluster
}

// RebalanceInput returns what a rebalance would now be planned from, but for the partitions' sizes.
func (c *Core) RebalanceInput(now time.Time) (*rebalance.Cluster, error) {
	if err := c.checkBalanceAllowed("a rebalance"); err != nil {
		return nil, err
	}
	return c.plannerCluster(now, false), nil
}

func brokersIn(brokers []rebalance.Broker, state rebalance.State) (found ids) {
	for _, b := range brokers {
		if b.State == state {
			found = append(found, b.ID)
		}
	}
	return found
}
