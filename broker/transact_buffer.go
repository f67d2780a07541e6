package broker

import (
	"slices"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/record"
)

// bufferedOffsetBytes is what an offset counts for in a buffer, besides its names.
const bufferedOffsetBytes = 64

// A txBuffer holds what a transaction has yet to write. The zero value is empty.
type txBuffer struct {
	records map[topicIDPartition]*partitionRecords
	// offsets has the latest that each member has given for each partition.
	offsets map[coordinator.Membership]map[topicIDPartition]int64
	// deliveries has the consumed messages whose offsets are to be committed.
	deliveries []*delivery
	// bytes is at least the size that all of it has once encoded.
	bytes int
}

// addRecords copies records into the buffer, and gives each its time.
func (buf *txBuffer) addRecords(part *partitionRecords) {
	if buf.records == nil {
		buf.records = map[topicIDPartition]*partitionRecords{}
	}
	held := buf.records[part.topicIDPartition]
	if held == nil {
		held = &partitionRecords{topicIDPartition: part.topicIDPartition, maxBatchBytes: part.maxBatchBytes}
		buf.records[part.topicIDPartition] = held
	}
	for _, r := range part.records {
		r = cloneRecord(r)
		if r.Time.IsZero() {
			r.Time = part.now
		}
		held.records = append(held.records, r)
		buf.bytes += maxEncodedSize(&r)
	}
}

func cloneRecord(r Record) Record {
	r.Key = slices.Clone(r.Key)
	r.Value = slices.Clone(r.Value)
	r.Headers = slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = slices.Clone(r.Headers[i].Value)
	}
	return r
}

// addOffset replaces any offset that the buffer has for the same group and partition.
func (buf *txBuffer) addOffset(who coordinator.Membership, in topicIDPartition, offset int64) {
	if buf.offsets == nil {
		buf.offsets = map[coordinator.Membership]map[topicIDPartition]int64{}
	}
	if _, replaces := buf.offsets[who][in]; replaces {
		buf.offsets[who][in] = offset
		return
	}
	for other, offsets := range buf.offsets {
		if other.Group == who.Group {
			delete(offsets, in)
		}
	}
	if buf.offsets[who] == nil {
		buf.offsets[who] = map[topicIDPartition]int64{}
	}
	buf.offsets[who][in] = offset
	buf.bytes += bufferedOffsetBytes + len(who.Group) + len(in.Topic)
}

func (buf *txBuffer) addDelivery(d *delivery) {
	buf.deliveries = append(buf.deliveries, d)
	buf.bytes += bufferedOffsetBytes
}

// A txBatch is an encoded batch of a transaction.
type txBatch struct {
	to    topicIDPartition
	bytes []byte
}

// encode returns the records as batches of the given producer, in rounds. A round has at most one
// batch for each partition, and must be written before the next. encode advances the sequences,
// which hold the next number for each partition.
func (buf *txBuffer) encode(producer record.Producer, sequences map[topicIDPartition]int32) (rounds [][]txBatch, err error) {
	for to, part := range buf.records {
		for round, done := 0, 0; done < len(part.records); round++ {
			n := part.batchLength(done)
			producer.Sequence = sequences[to]
			batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &producer}, part.records[done:done+n]...)
			if err != nil {
				return nil, err
			}
			if round == len(rounds) {
				rounds = append(rounds, nil)
			}
			rounds[round] = append(rounds[round], txBatch{to, batch})
			sequences[to] = nextSequence(sequences[to], n)
			done += n
		}
	}
	return rounds, nil
}
