package txncore

import "errors"

// Package txn exports these, and says what each means.
var (
	ErrConcurrent         = errors.New("txn: the last transaction is still ending")
	ErrFenced             = errors.New("txn: the producer is fenced")
	ErrProducerIDMismatch = errors.New("txn: the transactional id does not have this producer id")
	ErrInvalidState       = errors.New("txn: invalid in the transaction's state")
	ErrNotAdded           = errors.New("txn: the partition is not in an open transaction")
	ErrInvalidID          = errors.New("txn: invalid transactional id")
	ErrInvalidTimeout     = errors.New("txn: invalid transaction timeout")
	ErrLimit              = errors.New("txn: over a limit")
	ErrNotFound           = errors.New("txn: no such transactional id")
	ErrUnknownPartition   = errors.New("txn: no such partition")
)

// ErrNoProducerID means that the request needs a new producer id, and the driver had none at hand.
// The driver should get one and repeat the request.
var ErrNoProducerID = errors.New("txn: no producer id at hand")
