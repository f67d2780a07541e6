package record

// Marker is the control record that ends a transaction.
type Marker struct {
	// Commit is false if the transaction was aborted.
	Commit bool
	// CoordinatorEpoch is the epoch of the coordinator that decided.
	CoordinatorEpoch int32
}

// Marker returns the transaction marker that b holds. There is none in a data
// batch, in a control batch of another kind, or in one that compaction emptied.
func (b Batch) Marker() (m Marker, ok bool, err error) {
	const (
		abort, commit      = 0, 1
		keySize, valueSize = 4, 6 // an int16 version, then the type or the epoch
	)
	if err := b.CheckLength(); err != nil || !b.Control() {
		return Marker{}, false, err
	}
	c, err := b.open(0)
	if err != nil {
		return Marker{}, false, err
	}
	defer c.close()
	if !c.next() {
		return Marker{}, false, c.err
	}
	rec := c.record()
	if len(rec.Key) < keySize {
		return Marker{}, false, errorf(ErrInvalid, "control record has a key of %d bytes", len(rec.Key))
	}
	kind := be.Uint16(rec.Key[2:])
	if kind != abort && kind != commit {
		return Marker{}, false, nil
	}
	if len(rec.Value) < valueSize {
		return Marker{}, false, errorf(ErrInvalid, "transaction marker has a value of %d bytes", len(rec.Value))
	}
	return Marker{Commit: kind == commit, CoordinatorEpoch: int32(be.Uint32(rec.Value[2:]))}, true, nil
}
