package coordinatorcore

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// Conversion
//
// Goal: a group's members change protocol one at a time, in either direction, and no partition has
// two owners meanwhile.
//
// An upgrade makes a classic group a consumer group when a member of that protocol joins. A
// downgrade makes it a classic group again once it has only classic members. Each is one append,
// which deletes the records of the old kind and stores those of the new. Nothing changes in memory
// until the journal has accepted it, so a conversion that fails leaves the group as it was.
//
// A downgrade is an event of its own, which follows whatever removed the last member of the consumer
// protocol. So that member is gone even if the downgrade is too large for the journal. It waits
// until all members have the target epoch, which becomes the generation. One that had an older epoch
// would lose its partitions, and could not commit for them.
//
// A downgraded group always rebalances. Its assignments may be older than its subscriptions, and no
// member knows that it is the leader, whose task it is to notice new partitions. Its record names no
// leader, which makes the next coordinator rebalance too.

// downgradeRetry is the wait after a downgrade has failed. The group works as before meanwhile.
const downgradeRetry = 5 * time.Second

// decideUpgrade is [Shard.decideHeartbeat] for a classic group with members.
func (s *Shard) decideUpgrade(g *group, req *ConsumerHeartbeatRequest) (consumercore.Reply, []consumercore.Change, error) {
	env := s.consumerEnv()
	var upgraded *consumercore.Group
	err := s.checkUpgrade(g)
	switch {
	case err != nil:
	case req.Epoch != consumercore.JoinEpoch:
		// Its removal may be what downgraded the group. Any other error would stop it for good.
		return consumercore.Reply{}, nil, ErrUnknownMember
	default:
		upgraded, err = consumercore.Upgrade(g.forUpgrade(), env.Topics)
	}
	if err != nil {
		return consumercore.Reply{}, nil, fmt.Errorf("%w: a classic group has that id, and cannot be converted: %w", ErrGroupNotFound, err)
	}

	reply, changes, err := upgraded.Heartbeat(env, &req.Heartbeat)
	if err != nil {
		return consumercore.Reply{}, nil, err
	}
	for i := range changes {
		upgraded.Apply(&changes[i])
	}
	if upgraded.Len() > s.maxConsumerGroupSize() {
		return consumercore.Reply{}, nil, fmt.Errorf("%w: the limit is %d members", ErrGroupFull, s.maxConsumerGroupSize())
	}
	after := Usage{Members: int64(upgraded.Len()), Bytes: consumerGroupBytes + upgraded.Bytes()}
	return reply, upgraded.Snapshot(), s.checkLimits(forGroup, after.Minus(g.classicUsage()))
}

func (s *Shard) checkUpgrade(g *group) error {
	switch {
	case s.opts.Consumer.NoUpgrade:
		return errors.New("upgrades are turned off")
	case g.protocolType != consumerType:
		return fmt.Errorf("its protocol type is %.255q", g.protocolType)
	case len(g.members) > s.maxConsumerGroupSize():
		return fmt.Errorf("it has %d members, and the limit is %d", len(g.members), s.maxConsumerGroupSize())
	}
	return nil
}

// forUpgrade leaves out the members whose first join is still waiting. They own nothing, and may
// not know their ids. They join again as new members.
func (g *group) forUpgrade() consumercore.ClassicGroup {
	classic := consumercore.ClassicGroup{Generation: g.generation}
	for _, m := range g.sortedMembers() {
		if m.isNew {
			continue
		}
		classic.Members = append(classic.Members, consumercore.AssignedMember{Assignment: m.assignment, ClassicMember: consumercore.ClassicMember{
			ID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost,
			SessionTimeout: m.sessionTimeout, RebalanceTimeout: m.rebalanceTimeout, Protocols: classicProtocols(m.protocols),
		}})
	}
	return classic
}

// classicUsage returns what an upgrade frees.
func (g *group) classicUsage() Usage {
	usage := Usage{Members: int64(len(g.members)), Bytes: g.topicsBytes + g.storedBytes}
	for _, m := range g.members {
		usage.Bytes += m.countedBytes
	}
	return usage
}

// clearClassicGroup applies the first change of an upgrade. The members whose requests were waiting
// are told to join again.
func (s *Shard) clearClassicGroup(g *group) {
	if g.state != Empty {
		upgraded := Summary{Group: g.id, IsConsumer: true, State: Assigning, ProtocolType: consumerType, Generation: g.generation}
		s.transitions = append(s.transitions, Transition{upgraded, len(g.members), "a member of the consumer protocol joined the classic group"})
	}
	for _, m := range slices.Backward(g.sortedMembers()) { // so that few removals look for another leader
		g.answerJoin(m, JoinResult{}, ErrRebalancing)
		m.answerSync(SyncResult{}, ErrRebalancing)
		s.removeMember(g, m)
	}
	s.StopTimer(&g.phaseTimer)
	g.initialDelay = nil
	g.state = Empty
	g.generation = 0
	g.protocolType, g.protocol = "", ""
	s.updateSubscribedTopics(g)
	g.setStored(nil)
}

func (s *Shard) wantsDowngrade(c *consumerGroup) bool {
	return !s.opts.Consumer.NoDowngrade && c.HasOnlyClassicMembers() && c.Len() <= s.opts.MaxGroupSize
}

func (s *Shard) scheduleDowngrade(c *consumerGroup) {
	if s.wantsDowngrade(c) && !c.downgradeTimer.Running() {
		s.SetTimer(&c.downgradeTimer, 0)
	}
}

func (s *Shard) downgrade(g *group) {
	c := g.consumer
	if !s.wantsDowngrade(c) || !c.AllHaveTargetEpoch() {
		return // the next change of a member schedules it again
	}
	s.SetTimer(&c.downgradeTimer, downgradeRetry) // applying the downgrade stops it
	reportFailure := func(err error) {
		if err != nil && g.consumer == c && !c.downgradeFailed {
			c.downgradeFailed = true
			s.transitions = append(s.transitions, Transition{g.summary(), c.Len(), "it cannot become a classic group yet: " + err.Error()})
		}
	}
	changes, err := s.decideDowngrade(c)
	if err != nil {
		reportFailure(err)
		return
	}
	s.Submit(&write{Entity: g, Changes: changes, Done: reportFailure})
}

func (s *Shard) decideDowngrade(c *consumerGroup) ([]change, error) {
	classic, tombstones, err := c.Downgrade(s.opts.Consumer.Topics())
	if err != nil {
		return nil, err
	}
	sn := downgradedSnapshot(classic, s.Now())
	if err := s.checkLimits(forMember, Usage{Bytes: sn.estimateRestoredBytes() - c.usage().Bytes}); err != nil {
		return nil, err
	}
	return downgradeChanges(tombstones, sn), nil
}

// downgradeEmpty returns the changes that make a group without members a classic one.
func (s *Shard) downgradeEmpty(c *consumerGroup) []change {
	return downgradeChanges(c.Tombstones(), &snapshot{generation: c.Epoch(), protocolType: consumerType, stateSince: s.Now()})
}

func downgradeChanges(tombstones []consumercore.Change, sn *snapshot) []change {
	changes := append(consumerChanges(tombstones), change{kind: putGroup, snapshot: sn})
	for i := range changes {
		changes[i].downgrades = true
	}
	return changes
}

func downgradedSnapshot(classic consumercore.ClassicGroup, now time.Time) *snapshot {
	sn := &snapshot{generation: classic.Generation, protocolType: consumerType, protocol: classic.Members[0].Protocols[0].Name, stateSince: now}
	for _, m := range classic.Members {
		about := Member{
			ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, ClientHost: m.ClientHost,
			Metadata: m.Protocols[0].Metadata, Assignment: m.Assignment,
		}
		session := max(m.SessionTimeout, time.Millisecond)
		sn.members = append(sn.members, storedMember{about, session, positiveOr(m.RebalanceTimeout, session)})
	}
	return sn
}

// estimateRestoredBytes covers the snapshot and the members that are restored from it.
func (sn *snapshot) estimateRestoredBytes() int64 {
	n := sn.estimateBytes()
	for _, m := range sn.members {
		n += estimateMemberBytes(m.Member, []Protocol{{Name: sn.protocol}})
	}
	return n
}

// isDowngraded reports whether the snapshot is that of a downgrade, and so has no plan. A nil one is not.
func (sn *snapshot) isDowngraded() bool { return sn != nil && len(sn.members) > 0 && sn.leader == "" }
