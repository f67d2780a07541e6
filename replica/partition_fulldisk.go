package replica

import (
	"cmp"
	"errors"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

func (p *Partition) isJournal() bool { return topicname.IsInternal(p.tp.Topic) }

// keptFromLeader returns how many pieces of the reserve the partition's own appends must leave.
func (p *Partition) keptFromLeader() int {
	if p.isJournal() {
		return datadir.KeptFromJournal
	}
	return datadir.KeptFromRecords
}

// checkAppendLocked is the core's check of an append, and also refuses one for which this broker or
// its followers have no disk space. The append must leave keep pieces of the reserve.
func (p *Partition) checkAppendLocked(epoch int32, commit bool, keep int) error {
	err := p.core.CheckAppend(epoch, commit)
	switch {
	case errors.Is(err, ErrStorage) && vfs.IsFull(p.storageErr):
		return storageError{p.storageErr}
	case err != nil && !errors.Is(err, ErrNotEnoughReplicas):
		return err
	case err != nil || commit && keep == datadir.KeptFromRecords:
		err = cmp.Or(p.core.CheckRoom(), err)
	}
	if full := p.m.dir.Space.Admit(keep); full != nil && err == nil {
		return storageError{full}
	}
	return err
}

// storeFetched appends a leader's batches, if there is room.
func (p *Partition) storeFetched(batches []byte) error {
	p.mu.Lock()
	needed := p.core.OutOfRoom()
	p.mu.Unlock()
	keep := datadir.KeptFromRecords
	if needed {
		keep = min(p.keptFromLeader(), datadir.KeptFromCatchUp)
	}
	return p.m.dir.Space.WriteRecords(keep, len(batches), func() error { return p.log.AppendAsFollower(batches) })
}

// withholdsRecordsFrom reports whether a follower is to be sent no records, since its disk is full.
func (p *Partition) withholdsRecordsFrom(follower brokerkit.BrokerID) bool {
	if !p.m.cluster.Load().peers[follower].DiskFull {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.core.ExcludedForFullDisk(follower)
}

// fullyReplicated reports whether a change of leader would lose nothing that this broker
// acknowledged. That always holds for the journal, which acknowledges only what is committed.
func (p *Partition) fullyReplicated() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isJournal() || !p.core.HasOtherInSyncReplica() || p.core.HighWatermark() >= p.log.EndOffset()
}
