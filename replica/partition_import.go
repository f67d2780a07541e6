package replica

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// Importing.
//
// While a topic is imported, its leaders take batches from another cluster as a follower would: with
// their offsets, gaps, markers and leader epochs. Followers replicate them like any others. Those
// epochs are all below the partition's own, so no batch is from an epoch that has yet to begin, and
// the first batch after the cut-over begins a new one.
//
// Two leaders may therefore write the same offset in the same epoch. They have both copied it from
// the source, so their batches differ by no more than compaction has removed there meanwhile.
//
// A log never jumps. Where the source's log ends in a gap, an empty batch takes the last offset, and
// the start follows only once that is committed. So followers and elections need no rule of their own.

var (
	// ErrImporting means that the topic is being imported, and takes no other write until the
	// cut-over. POLICY_VIOLATION.
	ErrImporting = errors.New("the topic is being imported, and is read-only until `brokerkit import --cut-over`")
	// ErrImportFenced means that a later import has taken the topic over, or that it has been cut
	// over. PRODUCER_FENCED.
	ErrImportFenced = errors.New("another import has taken the topic over")
)

// ImportRequest is the next part of a log in another cluster.
type ImportRequest struct {
	// Run is that of the topic's [brokerkit.ImportState].
	Run int64
	// From is where the caller believes this log to end. If it does not, nothing is appended, so a
	// request can be repeated, and -1 only asks.
	From int64
	// Batches are all that the source has from there on, up to To or their own end.
	Batches []byte
	To      int64
	// Start is the source's. The log's start follows it, as far as the log is committed.
	Start int64
}

// Imported describes the log after an [ImportRequest].
type Imported struct {
	// Pending waits until the whole log is committed.
	Pending Pending
	// Start is the lowest of any in-sync replica. LastStable is below End if a transaction is open.
	Start, LastStable, End int64
	LastEpoch              int32
}

// Import appends batches with the offsets and leader epochs that they have, to a topic that is being
// imported. They are exempt from the topic's limits on size and time. It returns [ErrUnknownEpoch]
// until this broker has heard of the run, and of a leader epoch above the batches'.
func (p *Partition) Import(req ImportRequest) (Imported, error) {
	last, invalid := checkImported(req)
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	err := p.checkAppendLocked(AnyEpoch, true, p.keptFromLeader())
	epoch := p.core.State().LeaderEpoch
	highWatermark := p.core.HighWatermark()
	p.mu.Unlock()
	if err = cmp.Or(p.checkImportRun(req.Run), err, invalid); err != nil {
		return Imported{}, p.wrap(err)
	}
	if req.From == p.log.EndOffset() {
		if err := p.checkImportedEpochs(req.Batches, last, epoch); err != nil {
			return Imported{}, p.wrap(err)
		}
		err = p.appendImported(req, last)
	}
	if start := min(req.Start, highWatermark); err == nil && start > p.log.StartOffset() {
		err = p.log.DeleteBefore(start)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil {
		p.handleLogErrorLocked(epoch, err)
		return Imported{}, p.wrapLog(err)
	}
	if err := p.core.CheckLeader(epoch); err != nil { // its disk has just failed
		return Imported{}, p.wrap(err)
	}
	p.wakeFollowersLocked()
	p.applyEffectsLocked(p.core.Tick(time.Now()))
	end := p.log.EndOffset()
	return Imported{
		Pending: Pending{p: p, ticket: p.core.Ticket(end, true)},
		Start:   max(p.core.LowWatermark(), 0), LastStable: p.log.Stable(end).To, End: end, LastEpoch: p.log.LastEpoch(),
	}, nil
}

// checkImported returns the last of a request's batches, if it has any. The log would refuse the
// same batches, but its errors are taken for the disk's.
func checkImported(req ImportRequest) (last record.Batch, err error) {
	const maxOffset = 1 << 62
	next, epoch := req.From, int32(0)
	for b, err := range record.Split(req.Batches) {
		if err == nil {
			err = b.CheckCRC()
		}
		if err != nil {
			return nil, err
		}
		if b.BaseOffset() < next || b.LeaderEpoch() < epoch {
			return nil, fmt.Errorf("%w: offset %d in leader epoch %d cannot follow offset %d in %d", record.ErrInvalid, b.BaseOffset(), b.LeaderEpoch(), next-1, epoch)
		}
		last, next, epoch = b, b.LastOffset()+1, b.LeaderEpoch()
	}
	if end := max(next, req.To); end > maxOffset {
		return nil, fmt.Errorf("%w: offset %d is above the limit, %d", record.ErrInvalid, end, int64(maxOffset))
	}
	return last, nil
}

func (p *Partition) checkImportRun(run int64) error {
	switch state := p.topic.Load().imported; {
	case state == nil || state.Run < run:
		return fmt.Errorf("%w: run %d of the import is not known here", ErrUnknownEpoch, run)
	case state.Done || state.Run > run:
		return ErrImportFenced
	}
	return nil
}

// checkImportedEpochs requires batches to lie between the log's last epoch and the leader's own.
func (p *Partition) checkImportedEpochs(batches []byte, last record.Batch, leaderEpoch int32) error {
	switch first := record.Batch(batches); {
	case leaderEpoch == 0:
		return fmt.Errorf("%w: no imported batch can be below leader epoch 0", ErrUnknownEpoch)
	case last == nil:
	case last.LeaderEpoch() >= leaderEpoch:
		return fmt.Errorf("%w: an imported batch has %d, and the partition is still in %d", ErrUnknownEpoch, last.LeaderEpoch(), leaderEpoch)
	case first.LeaderEpoch() < p.log.LastEpoch():
		return fmt.Errorf("%w: its leader epoch is %d, and the log has reached %d", record.ErrInvalid, first.LeaderEpoch(), p.log.LastEpoch())
	}
	return nil
}

// appendImported writes a request's batches, and whatever the gaps before and after them call for.
func (p *Partition) appendImported(req ImportRequest, last record.Batch) error {
	gapEnd := req.To
	if last != nil {
		gapEnd = record.Batch(req.Batches).BaseOffset()
	}
	if err := p.appendVerbatim(p.abortsInGap(req.From, min(req.Start, gapEnd))); err != nil {
		return err
	}
	if err := p.appendVerbatim(req.Batches); err != nil || req.To <= p.log.EndOffset() {
		return err
	}
	empty, err := emptyBatch(req.To-1, max(p.log.LastEpoch(), 0))
	if err != nil {
		return err
	}
	return p.appendVerbatim(empty)
}

func (p *Partition) appendVerbatim(batches []byte) error {
	if len(batches) == 0 {
		return nil
	}
	return p.m.dir.Space.WriteRecords(p.keptFromLeader(), len(batches), func() error { return p.log.AppendAsFollower(batches) })
}

// abortsInGap returns markers for the log's open transactions, at offsets that the source has deleted
// before they were copied. Their own markers may have been there, and they would then hold back the
// last stable offset for ever. Their records are about to be deleted here too.
func (p *Partition) abortsInGap(from, to int64) (markers []byte) {
	if from >= to {
		return nil
	}
	for _, producer := range p.log.Producers() {
		if producer.TransactionStart < 0 || from == to {
			continue
		}
		at := len(markers)
		markers = record.AppendMarker(markers, record.Marker{
			ProducerID: producer.ID, ProducerEpoch: producer.Epoch, CoordinatorEpoch: max(producer.CoordinatorEpoch, 0),
		}, producer.LastTime)
		record.Batch(markers[at:]).SetBaseOffset(from)
		record.Batch(markers[at:]).SetLeaderEpoch(max(p.log.LastEpoch(), 0))
		from++
	}
	return markers
}

// emptyBatch returns a batch of no records, such as compaction leaves, that takes up one offset.
func emptyBatch(offset int64, epoch int32) (record.Batch, error) {
	one, err := record.AppendBatch(nil, record.BatchOptions{}, record.Record{})
	if err != nil {
		return nil, err
	}
	record.Batch(one).SetBaseOffset(offset)
	record.Batch(one).SetLeaderEpoch(epoch)
	return record.Batch(one).Filter(nil, record.FilterOptions{KeepEmpty: true}, func(record.Record) bool { return false })
}

// forgetImportedProducer keeps imported batches from counting as those of a producer to which this
// cluster gave the same id before the import. It needs writeMu.
func (p *Partition) forgetImportedProducer(batch record.Batch) {
	state := p.topic.Load().imported
	if id := batch.ProducerID(); state == nil || id < 0 || id > state.MaxProducerID {
		return
	}
	// The log forgets the epochs of deleted batches, so this is never below its start.
	_, importedEnd := p.log.EndOfEpoch(state.LeaderEpoch - 1)
	if int(p.tp.Partition) < len(state.Verified) {
		importedEnd = min(importedEnd, state.Verified[p.tp.Partition])
	}
	p.log.ForgetForeignProducer(batch, importedEnd)
}

// refusalWhileImporting is the answer to any other write. A coordinator's marker succeeds unwritten:
// its transaction can have no batch here, and must be able to end.
func refusalWhileImporting(w leaderWrite) error {
	if w.invalid == nil && w.batch.Control() {
		return nil
	}
	return ErrImporting
}

// sameImport reports whether two states, which may be nil, ask the same of a replica.
func sameImport(a, b *brokerkit.ImportState) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Run == b.Run && a.Done == b.Done && a.Source == b.Source
}
