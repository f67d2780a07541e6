package log

import (
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// If [Repair] dropped an abort marker, the producer's next marker would decide that transaction too,
// and might commit it. So a marker that the segment's .txnindex still knows of is written again.

// damagedAborts returns the aborts whose markers lay between the end of a salvaged segment and an
// offset.
func (r *repairer) damagedAborts(out *replacement, to int64) (aborts []producerstate.Aborted, err error) {
	if out.Next >= to {
		return nil, nil
	}
	saved, ok, err := r.summary(out.Base)
	if !ok || err != nil {
		return nil, err
	}
	index, err := r.dir.ReadTxnIndex(out.Base, saved.Txns)
	for a := range segment.AbortedFrom(index.Entries, out.Next) {
		if a.Last >= to {
			break
		}
		aborts = append(aborts, a)
	}
	return aborts, err
}

// restoreAbort appends the marker of an abort to a salvaged segment. The index has neither of its
// epochs, so it gets the producer's last, and the lowest of any coordinator.
func (r *repairer) restoreAbort(out *replacement, a producerstate.Aborted, leaderEpoch int32, producerEpochs map[int64]int16) error {
	m := record.Marker{ProducerID: a.ProducerID, ProducerEpoch: producerEpochs[a.ProducerID]}
	b := record.Batch(record.AppendMarker(nil, m, record.Time(out.MaxTime)))
	b.SetBaseOffset(a.Last)
	b.SetLeaderEpoch(leaderEpoch)
	return out.append(b)
}

// producerEpochs returns each producer's epoch at the end of a salvaged segment.
func (r *repairer) producerEpochs(out *replacement) (map[int64]int16, error) {
	earlier, _, err := r.dir.readProducers(out.Base, segment.ExtSnapshot)
	if err == nil {
		err = out.flush()
	}
	if err != nil {
		return nil, err
	}
	epochs := map[int64]int16{}
	for id, p := range earlier {
		epochs[id] = p.Epoch()
	}
	scan, f, err := r.dir.scanFile(out.Base, segment.ExtCleaned)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return epochs, scan.Each(func(b record.Batch) error {
		epochs[b.ProducerID()] = b.ProducerEpoch()
		return nil
	})
}
