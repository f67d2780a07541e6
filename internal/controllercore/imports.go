package controllercore

import (
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Imported batches keep the leader epochs and producer ids that another cluster gave them. So before
// a topic takes such batches, its leader epochs are raised above theirs, and before it takes clients'
// batches, the counter of producer ids is moved past theirs. [Core.Flush] stores partitions before
// the topic's record, and the record alone is enough to restore the counter.

const (
	importFormat = 2
	// maxImportBytes bounds a stored [brokerkit.ImportState], for the same reason as [maxSettingsBytes].
	maxImportBytes = 100 << 10

	importRaisedEpoch Reason = "imported batches have a later leader epoch"
)

// RefuseImports returns an error if a cluster of that format cannot import topics.
func RefuseImports(format int) error {
	if format >= importFormat {
		return nil
	}
	return needFormat("importing topics", importFormat, format)
}

// AlterImports makes each change that it can.
func (c *Core) AlterImports(now time.Time, changes []brokerkit.ImportChange) []error {
	errs := make([]error, len(changes))
	for i, change := range changes {
		errs[i] = c.alterImport(now, change)
	}
	return errs
}

func (c *Core) alterImport(now time.Time, change brokerkit.ImportChange) error {
	if err := RefuseImports(c.cfg.Format); err != nil {
		return err
	}
	t := c.byID[change.TopicID]
	if t == nil {
		return refusef(ErrUnknownTopicID, "no topic has the id %s", change.TopicID)
	}
	if change.Remove && t.Import == nil {
		return nil
	}
	next := change.State
	if err := checkImport(t, next); err != nil || t.Import != nil && t.Import.Done {
		return err
	}
	c.dirty.markTopic(t.name, recordOnly)
	if change.Remove {
		t.Import = nil
		return nil
	}
	if t.Import != nil {
		next.LeaderEpoch = max(next.LeaderEpoch, t.Import.LeaderEpoch)
		next.MaxProducerID = max(next.MaxProducerID, t.Import.MaxProducerID)
	}
	t.Import = &next
	c.skipImportedProducerIDs(t)
	for _, p := range t.partitions {
		if p.LeaderEpoch < next.LeaderEpoch {
			c.updatePartition(now, p, importRaisedEpoch, func(d *partitionDraft) {
				d.elect(d.Leader)
				d.minEpoch = next.LeaderEpoch
			})
		}
	}
	return nil
}

// checkImport returns why a topic's import state may not become next.
func checkImport(t *topic, next brokerkit.ImportState) error {
	present := brokerkit.ImportState{Source: next.Source}
	if t.Import != nil {
		present = *t.Import
	}
	sameRun := t.Import != nil && next.Run == present.Run && next.Owner == present.Owner
	switch size := len(encode(next)); {
	case topicname.IsInternal(t.name):
		return refusef(ErrInvalidTopic, "%s belongs to a coordinator, and cannot be imported", t.name)
	case size > maxImportBytes:
		return refusef(ErrLimit, "the import's state takes %d bytes, and the limit is %d", size, maxImportBytes)
	case next.LeaderEpoch < 0 || next.LeaderEpoch > maxSaneEpoch:
		return refusef(ErrLimit, "the leader epoch is %d, and must be from 0 to %d", next.LeaderEpoch, maxSaneEpoch)
	case next.MaxProducerID > maxProducerClock:
		return refusef(ErrLimit, "the producer id is %d, and the limit is %d", next.MaxProducerID, int64(maxProducerClock))
	case next.Source != present.Source:
		return refusef(ErrTopicExists, "topic %q is a copy of another source", t.name)
	case present.Done && (!sameRun || !next.Done):
		return refusef(ErrImportFenced, "topic %q has been cut over", t.name)
	case !sameRun && next.Run != present.Run+1:
		return refusef(ErrImportFenced, "another import has taken over topic %q", t.name)
	}
	return nil
}

func (c *Core) skipImportedProducerIDs(t *topic) {
	if t.Import == nil || t.Import.MaxProducerID < c.nextProducerID {
		return
	}
	c.nextProducerID = min(t.Import.MaxProducerID, maxProducerClock) + 1
}

// firstLeaderEpoch returns the one in which the topic's new partitions begin.
func (t *topic) firstLeaderEpoch() int32 {
	if t.Import == nil {
		return 0
	}
	return t.Import.LeaderEpoch
}
