package replica

import (
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// ReadRequest asks for committed batches. Set every field: zero is a real epoch and a
// real size. For decoded records, [Partition.Records] and [Partition.Follow] need none.
type ReadRequest struct {
	Offset int64
	// MaxBytes limits the result to whole batches within it. With AtLeastOne, the
	// first batch is returned however large it is.
	MaxBytes   int
	AtLeastOne bool
	// LeaderEpoch is the epoch that the reader believes current, or [AnyEpoch].
	LeaderEpoch int32
	// LastFetchedEpoch is that of the batch before Offset, or [AnyEpoch].
	LastFetchedEpoch int32
	// Committed stops the read at the last stable offset, and has it list aborted transactions.
	Committed bool
}

// ReadResult answers a [ReadRequest].
type ReadResult struct {
	// Region holds whole batches, so the first may begin before the offset asked
	// for. It keeps its file from being deleted until the caller closes it.
	Region zerocopy.Region
	// Next is the offset to ask for next. If it is below HighWatermark, or LastStable for a
	// Committed read, the size limit or the end of a file cut the read short.
	Next int64

	HighWatermark, LastStable, StartOffset int64
	// Diverging is set, and Region empty, if the reader has seen records that an
	// unclean election has since replaced. It says where the two histories part.
	Diverging *EpochEnd

	// aborted is nil if there are none. It is a pointer so that results can be compared.
	aborted *[]log.AbortedTransaction
}

// Aborted returns, after a Committed read, the transactions whose batches the reader must skip.
func (r ReadResult) Aborted() []log.AbortedTransaction {
	if r.aborted == nil {
		return nil
	}
	return *r.aborted
}

// EpochEnd is the offset after a leader epoch's last record.
type EpochEnd struct {
	Epoch     int32
	EndOffset int64
}

// Read returns committed batches from an offset on. It never waits: see
// [Partition.Notify]. An offset that is written but not committed gives an empty
// region. With [ErrOffsetOutOfRange], the result still holds the log's bounds.
func (p *Partition) Read(req ReadRequest) (ReadResult, error) {
	return p.read(req, p.viewLocked)
}

func (p *Partition) read(req ReadRequest, viewLocked func(leaderEpoch int32) (leaderView, error)) (ReadResult, error) {
	p.mu.Lock()
	v, err := viewLocked(req.LeaderEpoch)
	var shared replicacore.EpochEnd
	var diverges bool
	if err == nil && req.LastFetchedEpoch >= 0 && req.Offset >= v.logStart {
		shared = p.core.EndOfEpoch(req.LastFetchedEpoch)
		diverges = shared.Epoch < req.LastFetchedEpoch || shared.EndOffset < req.Offset
	}
	if err == nil && p.core.Provisional() && (diverges || req.Offset > v.log.EndOffset()) {
		err = p.wrap(ErrNotLeader) // or the reader would go back, and read committed records twice
	}
	p.mu.Unlock()
	if err != nil {
		return ReadResult{}, err
	}

	result := ReadResult{Next: req.Offset, HighWatermark: v.highWatermark, LastStable: v.lastStable, StartOffset: v.logStart}
	if diverges && shared.EndOffset >= 0 {
		result.Diverging = &EpochEnd{shared.Epoch, shared.EndOffset}
		return result, nil
	}
	if end := v.log.EndOffset(); diverges || req.Offset < v.logStart || req.Offset > end {
		return result, p.wrap(&log.RangeError{Offset: req.Offset, Start: v.logStart, End: end})
	}
	end := v.end(isolation(req.Committed))
	switch {
	case req.Offset >= end:
	case req.Committed:
		var aborted []log.AbortedTransaction
		result.Region, result.Next, aborted, err = v.log.ReadCommitted(req.Offset, end, req.MaxBytes, req.AtLeastOne)
		if aborted != nil {
			result.aborted = new(aborted)
		}
	default:
		result.Region, result.Next, err = v.log.Read(req.Offset, end, req.MaxBytes, req.AtLeastOne)
	}
	if err != nil {
		result.Next = req.Offset
		return result, p.handleReadError(v, err)
	}
	return result, nil
}
