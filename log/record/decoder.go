package record

import "slices"

// Decoder reads the same records as [Batch.Records], but returns one field at a time. It is for a
// loop that would spend more on copying each [Record] than on parsing it. The fields are those of
// the record that [Decoder.Next] has found, and mean nothing unless it last returned true. Keys and
// values stay valid for as long as those from Records do. A decoder holds nothing that must be
// released.
type Decoder struct{ cursor cursor }

// Decoder returns a decoder that is before the batch's first record. It does not verify
// the checksum. A maxDecompressed of zero selects [DefaultMaxDecompressedBytes].
func (b Batch) Decoder(maxDecompressed int) Decoder {
	c, err := b.openChecked(maxDecompressed)
	c.err = err
	if c.scratch != nil {
		c.records = slices.Clone(c.records)
		c.close()
	}
	return Decoder{c}
}

// Next moves to the next record. It returns false at the end, or at an error.
func (d *Decoder) Next() bool { return d.cursor.next() }

// Err returns the error at which Next stopped, if any.
func (d *Decoder) Err() error { return d.cursor.err }

// Offset returns [Record.Offset].
func (d *Decoder) Offset() int64 { return d.cursor.baseOffset + int64(d.cursor.offsetDelta) }

// Timestamp returns what [Time] makes into [Record.Time].
func (d *Decoder) Timestamp() int64 { return d.cursor.effectiveTimestamp() }

// Key returns [Record.Key].
func (d *Decoder) Key() []byte { return d.cursor.key.of(d.cursor.records) }

// Value returns [Record.Value].
func (d *Decoder) Value() []byte { return d.cursor.value.of(d.cursor.records) }

// Headers returns [Record.Headers], which it allocates.
func (d *Decoder) Headers() []Header {
	if d.cursor.headerCount == 0 {
		return nil
	}
	return d.cursor.decodeHeaders()
}
