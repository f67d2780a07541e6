package record

import "time"

// FilterOptions adjusts [Batch.Filter].
type FilterOptions struct {
	// KeepEmpty keeps the header of a batch that loses all its records, and with
	// it the producer's sequence and the batch's last offset.
	KeepEmpty bool
	// DeleteHorizon, unless zero, is set on a batch that has none yet and keeps a
	// tombstone or a control record. See [Batch.DeleteHorizon].
	DeleteHorizon time.Time
	// MaxDecompressedBytes of zero selects [DefaultMaxDecompressedBytes].
	MaxDecompressedBytes int
}

// Filter appends to dst a copy of b that has only the records for which keep
// returns true, or nothing if there are none. It calls keep once for each
// record, as [Batch.Scan] would. On error it returns dst unchanged.
//
// The copy covers the same offsets and has the same producer, flags and codec,
// and its records have the same offsets and times. If nothing changes, it is
// the same bytes. Filter verifies b's checksum, so that damage is not hidden
// under a new one.
func (b Batch) Filter(dst []byte, opts FilterOptions, keep func(Record) bool) ([]byte, error) {
	if err := b.CheckCRC(); err != nil {
		return dst, err
	}
	c, err := b.open(opts.MaxDecompressedBytes)
	if err != nil {
		return dst, err
	}
	defer c.close()
	again := c // at the first record, for a second pass

	keepFlags := getBuffer() // a byte for each record: 1 if it is kept
	defer keepFlags.release()
	var kept int32
	var deletable bool
	for c.next() {
		flag := byte(0)
		if keep(c.record()) {
			flag = 1
			kept++
			deletable = deletable || c.value.length < 0 || b.Control()
		}
		keepFlags.data = append(keepFlags.data, flag)
	}
	if c.err != nil {
		return dst, c.err
	}

	_, hasHorizon := b.DeleteHorizon()
	setHorizon := deletable && !hasHorizon && !opts.DeleteHorizon.IsZero()
	switch {
	case kept == 0 && !opts.KeepEmpty:
		return dst, nil
	case kept == b.Count() && !setHorizon:
		return append(dst, b...), nil
	}
	storage := [HeaderSize]byte(b)
	header := Batch(storage[:])
	header.putInt32(countAt, kept)
	if kept == 0 {
		header.setAttributes(header.attributes() &^ deleteHorizonFlag)
		header.putInt64(baseTimestampAt, NoTimestamp)
		return assemble(dst, header, None, nil)
	}
	if setHorizon {
		header.setAttributes(header.attributes() | deleteHorizonFlag)
		header.putInt64(baseTimestampAt, Timestamp(opts.DeleteHorizon))
	}
	return rewrite(dst, header, &again, keepFlags.data, decompressionLimit(opts.MaxDecompressedBytes))
}

// rewrite appends a batch of the records whose keep flag is set, and sets
// the timestamps in header to suit them.
func rewrite(dst []byte, header Batch, c *cursor, keepFlags []byte, limit int) ([]byte, error) {
	uncompressed := getBuffer()
	defer uncompressed.release()
	base, hasBase := header.DeleteHorizon()
	latest := NoTimestamp
	for c.next() {
		if keepFlags[c.index] == 0 {
			continue
		}
		if !hasBase {
			base = c.timestamp
			hasBase = true
		}
		latest = max(latest, c.timestamp)
		uncompressed.data = appendPrefix(uncompressed.data, c.timestamp-base, c.offsetDelta, int64(len(c.payload())))
		uncompressed.data = append(uncompressed.data, c.payload()...)
	}
	header.putInt64(baseTimestampAt, base)
	if !header.LogAppendTime() {
		header.putInt64(maxTimestampAt, latest)
	}
	codec := header.Codec()
	if len(uncompressed.data) > limit {
		// Deltas from a new base can be longer. Stored uncompressed, the records are
		// still readable under the same limit.
		codec = None
	}
	return assemble(dst, header, codec, uncompressed.data)
}

// Prefix appends to dst a copy of b that ends just before the given offset, which
// must lie after b's first and not after its last. See [Batch.Filter].
func (b Batch) Prefix(dst []byte, end int64, maxDecompressed int) ([]byte, error) {
	if err := b.CheckLength(); err != nil {
		return dst, err
	}
	if end <= b.BaseOffset() || end > b.LastOffset() {
		return dst, errorf(ErrInvalid, "offset %d does not divide the batch of %d to %d", end, b.BaseOffset(), b.LastOffset())
	}
	opts := FilterOptions{KeepEmpty: true, MaxDecompressedBytes: maxDecompressed}
	out, err := b.Filter(dst, opts, func(r Record) bool { return r.Offset < end })
	if err != nil {
		return dst, err
	}
	prefix := Batch(out[len(dst):])
	prefix.putInt32(lastOffsetDeltaAt, int32(end-1-b.BaseOffset()))
	prefix.setLengthAndCRC()
	return out, nil
}
