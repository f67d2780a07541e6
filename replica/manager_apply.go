package replica

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Apply takes the next step of the controller's stream. When it returns, each
// partition that the update gives this broker to lead accepts appends.
//
// Trouble with one log is not an error: it is reported to the controller and shows
// in [Status.Err]. After an error the manager is fit only to be closed. A directory
// of another cluster gives [ErrForeignDirectory].
func (m *Manager) Apply(ctx context.Context, u brokerkit.Update) error {
	m.applyMu.Lock()
	defer m.applyMu.Unlock()
	ctx, cancel := syncx.JoinContext(ctx, m.ctx)
	defer cancel()

	err := m.apply(ctx, u)
	if err != nil && m.ctx.Err() != nil {
		err = ErrClosed
	}
	if err != nil {
		return fmt.Errorf("replica: %w", err)
	}
	return nil
}

func (m *Manager) apply(ctx context.Context, u brokerkit.Update) error {
	if err := m.ctx.Err(); err != nil {
		return err
	}
	if err := m.validateUpdate(u); err != nil {
		return err
	}
	if err := m.dir.Join(u.ClusterID, u.Format); err != nil {
		return err
	}
	m.noteStoreVersion(u.StoreVersion)
	m.remove(u.Removals)
	m.stopReplaced(u)
	u.Partitions = m.withoutDisplacing(u)
	m.configure(u)

	// Replicas that are open take their roles first: a failover must not wait for
	// other logs to be created.
	var fresh, lost []*Partition
	var states []brokerkit.PartitionState
	take := func(p *Partition, state brokerkit.PartitionState) {
		if remedy := p.apply(state, u.Full); remedy != replicacore.KeepFiles {
			lost = append(lost, p)
		}
	}
	for _, state := range u.Partitions {
		if p := m.lookup(partitionID{state.TopicID, state.Partition}); p != nil {
			take(p, state)
		} else {
			fresh = append(fresh, m.newPartition(state))
			states = append(states, state)
		}
	}
	for i, p := range fresh {
		m.expectLog(u, p, states[i])
	}
	if err := m.openLogs(ctx, fresh, u.Full); err != nil {
		return err
	}
	for i, p := range fresh {
		take(p, states[i])
		m.mu.Lock()
		m.partitions[p.tp] = p
		m.byID[p.id] = p
		m.mu.Unlock()
	}
	m.restoreLogs(lost)
	if u.Full {
		m.forgetFetchOrder()
	}
	m.refreshSessions()
	return nil
}

// validateUpdate refuses an update that would name a file outside the data directory, or
// that this manager could not carry out.
func (m *Manager) validateUpdate(u brokerkit.Update) error {
	checkName := func(tp brokerkit.TopicPartition, id brokerkit.TopicID) error {
		if tp.Partition < 0 || id == (brokerkit.TopicID{}) {
			return fmt.Errorf("partition %d of %q has a negative number or no topic id", tp.Partition, tp.Topic)
		}
		return topicname.Check(tp.Topic)
	}
	for _, r := range u.Removals {
		if err := checkName(r.TopicPartition, r.TopicID); err != nil {
			return err
		}
	}
	seen := make(map[brokerkit.TopicPartition]bool, len(u.Partitions))
	for _, s := range u.Partitions {
		if err := checkName(s.TopicPartition, s.TopicID); err != nil {
			return err
		}
		switch {
		case seen[s.TopicPartition]:
			return fmt.Errorf("the update names %s twice", s.TopicPartition)
		case s.LeaderEpoch < 0 || s.PartitionEpoch < 0:
			return fmt.Errorf("%s has a negative epoch", s.TopicPartition)
		case !slices.Contains(s.Replicas, m.cfg.ID):
			return fmt.Errorf("broker %d is not among the replicas of %s, %v", m.cfg.ID, s.TopicPartition, s.Replicas)
		case slices.ContainsFunc(s.ISR, func(id brokerkit.BrokerID) bool { return !slices.Contains(s.Replicas, id) }):
			return fmt.Errorf("the ISR of %s, %v, is not all among its replicas, %v", s.TopicPartition, s.ISR, s.Replicas)
		case s.Leader != brokerkit.NoBroker && !slices.Contains(s.ISR, s.Leader):
			return fmt.Errorf("the leader of %s, broker %d, is not in its ISR, %v", s.TopicPartition, s.Leader, s.ISR)
		case m.cfg.Transport == nil && s.Leader != m.cfg.ID && s.Leader != brokerkit.NoBroker:
			return fmt.Errorf("cannot follow broker %d for %s: no transport is configured", s.Leader, s.TopicPartition)
		}
		seen[s.TopicPartition] = true
	}
	return nil
}

// remove deletes replicas, and confirms those that are gone. The controller
// repeats the others.
func (m *Manager) remove(removals []brokerkit.Removal) {
	inParallel(removals, func(r brokerkit.Removal) {
		if p := m.lookup(partitionID{r.TopicID, r.Partition}); p != nil {
			m.stopPartition(p)
		}
		if err := m.dir.RemoveLog(r.String(), r.TopicID); err != nil {
			m.logger.Error("could not delete a log", "partition", r.TopicPartition, "err", err)
			return
		}
		m.removals.add(r)
	})
	if len(removals) > 0 {
		m.forgetUnusedTopics()
	}
}

// stopReplaced stops the replicas whose name has passed to another topic, and those
// that a full update leaves out. Their files stay.
func (m *Manager) stopReplaced(u brokerkit.Update) {
	var gone []*Partition
	if u.Full {
		named := make(map[partitionID]bool, len(u.Partitions))
		for _, s := range u.Partitions {
			named[partitionID{s.TopicID, s.Partition}] = true
		}
		gone = slices.DeleteFunc(m.all(), func(p *Partition) bool { return named[p.id] })
	} else {
		for _, s := range u.Partitions {
			if p, err := m.Partition(s.TopicPartition); err == nil && p.id.topic != s.TopicID {
				gone = append(gone, p)
			}
		}
	}
	if len(gone) > 0 {
		inParallel(gone, m.stopPartition)
		m.forgetUnusedTopics()
	}
}

// stopPartition removes a replica from the manager and closes its log. Its files stay.
func (m *Manager) stopPartition(p *Partition) {
	m.mu.Lock()
	delete(m.partitions, p.tp)
	delete(m.byID, p.id)
	m.mu.Unlock()
	p.stop()
	p.closeLog()
}

func (m *Manager) forgetUnusedTopics() {
	used := map[string]bool{}
	for _, p := range m.all() {
		used[p.tp.Topic] = true
	}
	maps.DeleteFunc(m.topics, func(name string, _ *topicConfig) bool { return !used[name] })
}

// configure takes the update's peers and settings, and passes on what has changed.
func (m *Manager) configure(u brokerkit.Update) {
	old := m.cluster.Load()
	c := &clusterState{brokerEpoch: u.BrokerEpoch, peers: maps.Clone(u.Peers), restored: u.Restored, dynamic: old.dynamic, settings: old.settings}
	changed := c.brokerEpoch != old.brokerEpoch || !maps.Equal(c.peers, old.peers)
	if !maps.Equal(u.BrokerSettings, old.dynamic) || c.restored != old.restored {
		c.dynamic = maps.Clone(u.BrokerSettings)
		changed = true
		c.settings = settings.ForBroker(c.dynamic, m.cfg.Settings)
		for name, t := range m.topics {
			m.topics[name] = m.resolveTopic(name, t.overrides, t.imported, c)
		}
	}
	setTopic := func(name string) {
		if t, known := m.topics[name]; !known || !maps.Equal(t.overrides, u.TopicSettings[name]) || !sameImport(t.imported, u.Imports[name]) {
			m.topics[name] = m.resolveTopic(name, maps.Clone(u.TopicSettings[name]), u.Imports[name], c)
			changed = changed || known
		}
	}
	for name := range u.TopicSettings {
		if m.topics[name] != nil {
			setTopic(name)
		}
	}
	for _, s := range u.Partitions {
		setTopic(s.Topic)
	}

	m.cluster.Store(c)
	m.dir.Pool.SetCompactionWorkers(c.settings.CleanerThreads)
	m.leaderThrottle.setRate(c.settings.LeaderThrottleRate)
	m.followerThrottle.setRate(c.settings.FollowerThrottleRate)
	moveRate := cmp.Or(u.MoveRate, math.MaxInt64)
	m.moveSendThrottle.setRate(moveRate)
	m.moveFetchThrottle.setRate(moveRate)
	if changed {
		for _, p := range m.all() {
			p.configure(m.topics[p.tp.Topic], c)
		}
		m.cancelStaleFetches(old, c)
	}
}
