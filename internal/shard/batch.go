package shard

import "github.com/brokerkit/brokerkit/log/record"

// A Batch is one append to the journal: plain records, the records of a transaction, or a marker.
type Batch struct {
	// Records is empty exactly when Marker is set.
	Records []record.Record
	// Producer, unless nil, makes the records part of that producer's open transaction.
	Producer *Producer
	Marker   *Marker
}

// A Producer identifies the writer of a transaction.
type Producer struct {
	ID    int64
	Epoch int16
}

// A Marker ends a producer's transaction in the journal.
type Marker struct {
	record.Marker
	// EpochBumped says that the marker's epoch is later than its transaction's (KIP-890).
	EpochBumped bool
}
