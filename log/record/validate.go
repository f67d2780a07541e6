package record

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Rules is what a topic asks of the batches produced to it. The zero value
// accepts any well-formed batch. Comments name Kafka's settings.
type Rules struct {
	// MaxBytes limits the batch as sent and as stored (max.message.bytes). Zero
	// means no limit.
	MaxBytes int
	// MaxDecompressedBytes limits the records of a compressed batch. Zero selects
	// [DefaultMaxDecompressedBytes].
	MaxDecompressedBytes int
	// MaxRecordBytes limits each record of a compressed batch, once decompressed
	// (max.decompressed.message.bytes). Zero means no limit.
	MaxRecordBytes int
	// RequireKeys refuses records with a nil key (cleanup.policy=compact).
	RequireKeys bool
	// Partitions, if above one, refuses records whose keys the function [Partition] does not put in
	// this Partition of so many (table.enable).
	Partition, Partitions int32
	// Earliest and Latest, unless zero, are the bounds of a record's time
	// (message.timestamp.before.max.ms and after.max.ms). A record with no time
	// passes.
	Earliest, Latest time.Time
	// AppendTime, unless zero, replaces the time of every record, and the bounds
	// do not apply (message.timestamp.type=LogAppendTime).
	AppendTime time.Time
	// Recompress converts a batch to Codec if it has another (compression.type).
	Recompress bool
	Codec      Codec
}

// Validate checks what a producer sent for one partition, and returns the batch
// to store. It trusts nothing in the header: every record is parsed, though
// nothing is allocated for them. Sequence numbers and transactions need state,
// and are left to the caller.
//
// The result is a view of data, with its maximum timestamp and checksum
// corrected in place, unless it had to be recompressed. As in Kafka, a fragment of
// a second batch is dropped.
func Validate(data []byte, rules Rules) (Batch, error) {
	b, err := singleBatch(data)
	if err != nil {
		return nil, err
	}
	if err := rules.checkHeader(b); err != nil {
		return nil, err
	}
	c, err := b.open(rules.MaxDecompressedBytes)
	if err != nil {
		return nil, err
	}
	defer c.close()
	records := c.records
	latest, err := rules.checkRecords(&c)
	if err != nil {
		return nil, err
	}

	// Only a broker may set these flags. A producer's delete horizon would let
	// its tombstones vanish early.
	attributes := b.attributes() &^ (logAppendTimeFlag | deleteHorizonFlag)
	if !rules.AppendTime.IsZero() {
		attributes |= logAppendTimeFlag
		latest = Timestamp(rules.AppendTime)
	}
	if attributes != b.attributes() || latest != b.MaxTimestamp() {
		b.setAttributes(attributes)
		b.putInt64(maxTimestampAt, latest)
		b.setLengthAndCRC()
	}
	if rules.Recompress && rules.Codec != b.Codec() {
		return rules.recompress(b, records)
	}
	return b, nil
}

// singleBatch returns the one batch that data must hold. A fragment of another may follow it.
func singleBatch(data []byte) (Batch, error) {
	size, err := checkLengthAndMagic(data)
	if err != nil && !errors.Is(err, ErrIncomplete) {
		return nil, err
	}
	if err != nil || size > len(data) {
		return nil, errorf(ErrInvalid, "%d bytes hold no whole batch", len(data))
	}
	if rest := data[size:]; len(rest) > 0 {
		next, err := checkLengthAndMagic(rest)
		if err != nil && !errors.Is(err, ErrIncomplete) {
			return nil, err
		}
		if err == nil && next <= len(rest) {
			return nil, errorf(ErrInvalid, "more than one batch for a partition")
		}
	}
	return data[:size:size], nil
}

// checkHeader checks in Kafka's order, so that a batch with several faults gets
// the same error.
func (r *Rules) checkHeader(b Batch) error {
	if b.BaseOffset() != 0 {
		return errorf(ErrInvalid, "base offset is %d, not 0", b.BaseOffset())
	}
	if err := r.checkSize(b); err != nil {
		return err
	}
	if err := b.compareChecksum(); err != nil {
		return err
	}
	switch offsets := int64(b.lastOffsetDelta()) + 1; {
	case b.Count() <= 0 || int64(b.Count()) != offsets:
		return errorf(ErrInvalid, "header declares %d records in %d offsets", b.Count(), offsets)
	case b.Control():
		return errorf(ErrInvalid, "only a broker may write control records")
	case b.ProducerID() >= 0 && b.BaseSequence() < 0:
		return errorf(ErrInvalid, "producer %d sent sequence %d", b.ProducerID(), b.BaseSequence())
	case b.ProducerID() < 0 && b.Transactional():
		return errorf(ErrInvalid, "a transactional batch has no producer id")
	case b.LogAppendTime() && !r.AppendTime.IsZero():
		return errorf(ErrTimestamp, "only a broker may set the log append time")
	}
	return nil
}

func (r *Rules) checkSize(b Batch) error {
	if r.MaxBytes > 0 && len(b) > r.MaxBytes {
		return errorf(ErrTooLarge, "%d bytes, over the limit of %d", len(b), r.MaxBytes)
	}
	return nil
}

// checkRecords returns the largest timestamp. The cursor checks that
// offsets rise and stay inside the batch, which with as many records as offsets
// makes them consecutive.
func (r *Rules) checkRecords(c *cursor) (latest int64, err error) {
	low, high := int64(math.MinInt64), int64(math.MaxInt64)
	if r.AppendTime.IsZero() && !r.Earliest.IsZero() {
		low = r.Earliest.UnixMilli()
	}
	if r.AppendTime.IsZero() && !r.Latest.IsZero() {
		high = r.Latest.UnixMilli()
	}
	longest := math.MaxInt
	if r.MaxRecordBytes > 0 && c.batch.Codec() != None {
		longest = r.MaxRecordBytes
	}
	var rejections []Rejection
	kind := ErrInvalid
	latest = NoTimestamp
	for c.next() {
		latest = max(latest, c.timestamp)
		switch {
		case c.length > longest:
			return 0, errorf(ErrInvalid, "record %d has %d bytes once decompressed, over the limit of %d", c.index, c.length, longest)
		case r.RequireKeys && c.key.length < 0:
			if len(rejections) < maxRejections {
				rejections = append(rejections, Rejection{c.index, "has no key, which a compacted topic needs"})
			}
		case r.Partitions > 1 && Partition(c.key.of(c.records), r.Partitions) != r.Partition:
			if len(rejections) < maxRejections {
				rejections = append(rejections, Rejection{c.index, "has a key of another partition: a table needs the partitioner of Kafka's Java client, murmur2"})
			}
		case (c.timestamp < low || c.timestamp > high) && c.timestamp != NoTimestamp:
			kind = ErrTimestamp
			if len(rejections) < maxRejections {
				reason := fmt.Sprintf("has timestamp %d, outside [%d, %d]", c.timestamp, low, high)
				rejections = append(rejections, Rejection{c.index, reason})
			}
		}
	}
	if c.err == nil && rejections != nil {
		return 0, &RejectedError{Records: rejections, kind: kind}
	}
	return latest, c.err
}

func (r *Rules) recompress(b Batch, records []byte) (Batch, error) {
	if limit := decompressionLimit(r.MaxDecompressedBytes); len(records) > limit {
		return nil, errorf(ErrTooLarge, "%d bytes of records, over the limit of %d", len(records), limit)
	}
	out, err := assemble(make([]byte, 0, len(b)), b, r.Codec, records)
	if err != nil {
		return nil, err
	}
	if err := r.checkSize(out); err != nil {
		return nil, err
	}
	return out, nil
}
