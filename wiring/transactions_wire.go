package wiring

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log/record"
)

// The messages between brokers. A request is a batch of calls of one kind, and its reply has an
// outcome for each. Strings and lists have Kafka's encoding, in the form that is not flexible.
//
//	request      version i8 | kind i8 | [enrollment] or [markers]
//	enrollment   transactional id | producer id i64 | epoch i16 | protocol i8 | partitions
//	markers      producer id i64 | epoch i16 | commit i8 | coordinator epoch i32 | protocol i8 | partitions
//	partitions   [topic | [partition i32]]
//	reply        an outcome for each call
//	outcome      [error code i8] | the first error's text
//
// An enrollment has one code, and markers have one for each partition.
const (
	// transactionSenders is how many requests of one kind go to one broker at once.
	transactionSenders = 2
	// maxErrorText bounds the text in an outcome.
	maxErrorText = 512
	// maxCallBytes bounds one call. No transaction that a coordinator accepts comes near it.
	maxCallBytes = txn.MaxRecordBytes
)

const (
	enrollCall callKind = iota
	markersCall
)

// wireErrors holds the error that each code stands for. Any other error is sent as the first.
// New ones go at the end.
var wireErrors = []error{
	1: txn.ErrUnavailable, txn.ErrNotCoordinator, txn.ErrLoading, txn.ErrConcurrent, txn.ErrFenced,
	txn.ErrProducerIDMismatch, txn.ErrNotAdded, txn.ErrInvalidID, txn.ErrLimit, controller.ErrNeedsFormat,
}

// startCall queues a call whose outcome has count errors. If there is no outcome, wait returns
// [txn.ErrUnavailable] for each.
func (t *Transactions) startCall(ctx context.Context, addr string, kind callKind, encoded []byte, count int) (wait func() []error) {
	c := t.calls.start(ctx, addr, kind, encoded, func(r *kbin.Reader) ([]error, bool) { return readOutcome(r, count) })
	return func() []error {
		errs, err := c.wait()
		if err != nil {
			return slices.Repeat([]error{fmt.Errorf("%w: %w", txn.ErrUnavailable, err)}, count)
		}
		return errs
	}
}

// Handle answers a request from another broker's [Transport]. Only brokers may be allowed to reach
// it, since it writes markers for whoever asks.
func (t *Transactions) Handle(ctx context.Context, req []byte) ([]byte, error) {
	r := &kbin.Reader{Src: req}
	kind, count, err := readRequestHeader(r, markersCall)
	if err != nil {
		return nil, err
	}
	if err := t.CheckFormat(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handleTimeout)
	defer cancel()
	if kind == enrollCall {
		return t.handleEnrollments(ctx, r, count)
	}
	return t.handleMarkers(ctx, r, count)
}

func (t *Transactions) handleEnrollments(ctx context.Context, r *kbin.Reader, count int) (reply []byte, err error) {
	calls, err := readCalls(r, count, readEnrollment)
	if err != nil {
		return nil, err
	}
	errs := make([]error, len(calls))
	var running sync.WaitGroup
	for i, req := range calls {
		running.Go(func() { errs[i] = t.enrollHere(ctx, req) })
	}
	running.Wait()
	for i := range errs {
		reply = appendOutcome(reply, errs[i:i+1])
	}
	return reply, nil
}

func (t *Transactions) handleMarkers(ctx context.Context, r *kbin.Reader, count int) (reply []byte, err error) {
	calls, err := readCalls(r, count, readMarkers)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err // the coordinator has given up, and may have gone on to another attempt
	}
	waits := make([]func() []error, len(calls))
	for i, m := range calls {
		waits[i] = t.startMarkersHere(ctx, m)
	}
	for _, wait := range waits {
		reply = appendOutcome(reply, wait())
	}
	return reply, nil
}

// checkEnrollment refuses a request that cannot be encoded, as its coordinator would.
func checkEnrollment(req txn.AddRequest) error {
	if len(req.ID) > math.MaxInt16 {
		return fmt.Errorf("%w: it has %d bytes", txn.ErrInvalidID, len(req.ID))
	}
	for _, tp := range req.Partitions {
		if len(tp.Topic) > math.MaxInt16 {
			return fmt.Errorf("%w: a topic's name has %d bytes", txn.ErrUnknownPartition, len(tp.Topic))
		}
	}
	return nil
}

func appendEnrollment(dst []byte, req txn.AddRequest) []byte {
	dst = kbin.AppendString(dst, req.ID)
	dst = kbin.AppendInt64(dst, req.Producer.ID)
	dst = kbin.AppendInt16(dst, req.Producer.Epoch)
	dst = kbin.AppendInt8(dst, int8(req.Protocol))
	return appendPartitions(dst, req.Partitions)
}

func readEnrollment(r *kbin.Reader) txn.AddRequest {
	return txn.AddRequest{
		ID: r.String(), Producer: txn.Producer{ID: r.Int64(), Epoch: r.Int16()},
		Protocol: txn.Protocol(r.Int8()), Partitions: readPartitions(r),
	}
}

func appendMarkers(dst []byte, m txn.Markers) []byte {
	dst = kbin.AppendInt64(dst, m.Marker.ProducerID)
	dst = kbin.AppendInt16(dst, m.Marker.ProducerEpoch)
	dst = kbin.AppendBool(dst, m.Marker.Commit)
	dst = kbin.AppendInt32(dst, m.Marker.CoordinatorEpoch)
	dst = kbin.AppendInt8(dst, int8(m.Protocol))
	return appendPartitions(dst, m.Partitions)
}

func readMarkers(r *kbin.Reader) txn.Markers {
	return txn.Markers{
		Marker:   record.Marker{ProducerID: r.Int64(), ProducerEpoch: r.Int16(), Commit: r.Bool(), CoordinatorEpoch: r.Int32()},
		Protocol: txn.Protocol(r.Int8()), Partitions: readPartitions(r),
	}
}

// appendPartitions keeps their order, and names a topic once for each run of its partitions.
func appendPartitions(dst []byte, partitions []brokerkit.TopicPartition) []byte {
	var runs [][]brokerkit.TopicPartition
	start := 0
	for i, tp := range partitions {
		if i+1 == len(partitions) || partitions[i+1].Topic != tp.Topic {
			runs = append(runs, partitions[start:i+1])
			start = i + 1
		}
	}
	dst = kbin.AppendArrayLen(dst, len(runs))
	for _, run := range runs {
		dst = kbin.AppendArrayLen(kbin.AppendString(dst, run[0].Topic), len(run))
		for _, tp := range run {
			dst = kbin.AppendInt32(dst, tp.Partition)
		}
	}
	return dst
}

func readPartitions(r *kbin.Reader) (partitions []brokerkit.TopicPartition) {
	for runs := r.ArrayLen(); runs > 0 && r.Ok(); runs-- {
		topic := r.String()
		for n := r.ArrayLen(); n > 0 && r.Ok(); n-- {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: topic, Partition: r.Int32()})
		}
	}
	return partitions
}

func appendOutcome(dst []byte, errs []error) []byte {
	text := ""
	dst = kbin.AppendArrayLen(dst, len(errs))
	for _, err := range errs {
		if err == nil {
			dst = append(dst, 0)
			continue
		}
		code := slices.IndexFunc(wireErrors, func(known error) bool { return errors.Is(err, known) })
		dst = append(dst, byte(max(code, 1)))
		if text == "" {
			text = err.Error()
		}
	}
	return kbin.AppendString(dst, text[:min(len(text), maxErrorText)])
}

// readOutcome returns a call's errors, or false unless there are count of them.
func readOutcome(r *kbin.Reader, count int) ([]error, bool) {
	if int(r.ArrayLen()) != count {
		return nil, false
	}
	codes := r.Span(count)
	text := r.String()
	errs := make([]error, count)
	for i, code := range codes {
		switch {
		case int(code) >= len(wireErrors):
			errs[i] = remoteError{txn.ErrUnavailable, text}
		case code != 0:
			errs[i] = remoteError{wireErrors[code], text}
		}
	}
	return errs, r.Ok()
}

// A remoteError is another broker's error.
type remoteError struct {
	kind error
	text string
}

func (e remoteError) Error() string { return e.text }
func (e remoteError) Unwrap() error { return e.kind }
