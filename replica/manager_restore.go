package replica

import (
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// StoreVersion returns the last [brokerkit.Update.StoreVersion] that the directory has seen, or "".
func (m *Manager) StoreVersion() string { return m.storeVersion.Current() }

// noteStoreVersion only logs a failure: the other brokers' versions also reveal that the store was
// restored.
func (m *Manager) noteStoreVersion(version string) {
	if version == "" || version == m.StoreVersion() {
		return
	}
	if err := m.storeVersion.Write(version); err != nil {
		m.warnOfStoreVersion(err)
	}
}

func (m *Manager) warnOfStoreVersion(err error) {
	m.events.Log(slog.LevelWarn, "could not save the store's version", "", "file", datadir.StoreVersionFile, "err", err)
}

// UnassignedLogs lists the logs in the directory that are not those of [Manager.Partitions].
// Logs that have been set aside are not among them.
func (m *Manager) UnassignedLogs() ([]brokerkit.LogID, error) {
	names, err := m.dir.FS.List(m.dir.Path)
	if err != nil {
		return nil, fmt.Errorf("replica: %w", err)
	}
	var logs []brokerkit.LogID
	for _, name := range names {
		tp, ok := parseLogName(name)
		if !ok {
			continue
		}
		if _, err := m.Partition(tp); err == nil {
			continue
		}
		// What cannot be read as a log is none that could be taken back.
		if found, err := m.dir.Inspect(name); err == nil && found.Complete && found.TopicID != (brokerkit.TopicID{}) {
			logs = append(logs, brokerkit.LogID{TopicPartition: tp, TopicID: found.TopicID})
		}
	}
	return logs, nil
}

func parseLogName(name string) (tp brokerkit.TopicPartition, ok bool) {
	dash := strings.LastIndexByte(name, '-')
	number, err := strconv.ParseInt(name[dash+1:], 10, 32)
	if dash < 0 || err != nil {
		return tp, false
	}
	tp = brokerkit.TopicPartition{Topic: name[:dash], Partition: int32(number)}
	return tp, topicname.Check(tp.Topic) == nil && tp.String() == name
}

// withoutDisplacing filters an update from a store that was restored from backup. It leaves out
// each partition whose name on disk is taken by another topic's log. That log may be the newer one,
// and an operator has yet to decide. The controller sends the partition again after that.
func (m *Manager) withoutDisplacing(u brokerkit.Update) []brokerkit.PartitionState {
	if !u.Restored {
		return u.Partitions
	}
	return slices.DeleteFunc(slices.Clone(u.Partitions), func(s brokerkit.PartitionState) bool {
		if m.lookup(partitionID{s.TopicID, s.Partition}) != nil {
			return false
		}
		found, err := m.dir.Inspect(s.String())
		return err == nil && found.Complete && found.TopicID != s.TopicID && found.TopicID != brokerkit.TopicID{}
	})
}

// expectLog lists a log in the catalog before it is opened, so that if it is absent it counts as
// lost and not as new. It does so when a restored store asks about a leaderless partition. The
// partition may have moved since the backup, and an empty log must not be elected in place of the
// real one.
func (m *Manager) expectLog(u brokerkit.Update, p *Partition, state brokerkit.PartitionState) {
	if !u.Restored || state.Leader != brokerkit.NoBroker {
		return
	}
	if e, _ := m.dir.Catalog.Find(p.name); e == nil || e.TopicID != state.TopicID {
		m.dir.Catalog.Put(p.name, p.entry)
	}
}
