package wiring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// The messages between brokers about tables. A request is a batch of calls of one kind, and its reply has
// an outcome for each. The calls for one partition share a confirmation of its leadership.
//
//	call      topic string | topic id uuid | partition i32 | leader epoch i32 | key bytes
//	outcome   error code i8 | bytes: a record, an end, or the error's text
//	record    offset i64 | time i64 | value bytes | [key bytes | value nullable bytes]
//	end       leader epoch i32 | high watermark i64 | rewrites i64
const (
	// tableSenders is one, since larger batches save more than a second request in flight would.
	tableSenders = 1
	// tableHandleTimeout bounds how long one stalled partition holds up the others of a batch.
	tableHandleTimeout = time.Second
	// maxTableReplyBytes is the size after which a reply asks for its other calls to be repeated.
	maxTableReplyBytes = 4 << 20
)

// The kinds of call. New ones go at the end.
const (
	getKind callKind = iota
	getStaleKind
	confirmEndKind
)

var (
	errTableUnavailable = errors.New("the partition cannot be read just now")
	errReplyFull        = errors.New("the reply is full")
)

// tableErrors holds the error that each code stands for. An error is sent as the first that it matches,
// and any other as code 1. New ones go at the end.
var tableErrors = []error{1: errTableUnavailable, log.ErrNotFound, log.ErrOpenTransaction, replica.ErrNoSoundCopy}

// A tableTarget is the partition that a call is for.
type tableTarget struct {
	brokerkit.TopicPartition
	topicID     brokerkit.TopicID
	leaderEpoch int32
}

func targetOf(state brokerkit.PartitionState) tableTarget {
	return tableTarget{state.TopicPartition, state.TopicID, state.LeaderEpoch}
}

type tableCall struct {
	tableTarget
	key []byte
}

type tableOutcome struct {
	code int8
	body []byte
}

// askLeader makes a call once. A leader that is cut off answers nothing, so it stops waiting once the
// metadata shows an election.
func (t *Tables) askLeader(ctx context.Context, md *controller.Metadata, state brokerkit.PartitionState, kind callKind, key []byte) ([]byte, error) {
	leader, err := md.Leader(state.TopicPartition)
	if err != nil {
		return nil, err
	}
	c := t.calls.start(ctx, leader.Addr, kind, encodeTableCall(targetOf(state), key), readTableOutcome)
	for {
		changed := t.cfg.Node.Changed()
		if now, ok := t.cfg.Node.Metadata().Partition(state.TopicPartition); !ok || now.LeaderEpoch != state.LeaderEpoch {
			return nil, replica.ErrNotLeader
		}
		select {
		case <-changed:
		case <-c.done:
			return resultOf(c.outcome, c.err)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// askReplica makes a stale read once.
func (t *Tables) askReplica(ctx context.Context, addr string, state brokerkit.PartitionState, key []byte) (record.Record, error) {
	ctx, cancel := context.WithTimeout(ctx, staleTimeout)
	defer cancel()
	body, err := resultOf(t.calls.start(ctx, addr, getStaleKind, encodeTableCall(targetOf(state), key), readTableOutcome).wait())
	if err != nil {
		return record.Record{}, err
	}
	return decodeRecord(body, key)
}

func resultOf(outcome tableOutcome, err error) ([]byte, error) {
	switch {
	case err != nil:
		return nil, err
	case outcome.code < 0 || int(outcome.code) >= len(tableErrors):
		return nil, remoteError{errTableUnavailable, string(outcome.body)}
	case outcome.code != 0:
		return nil, remoteError{tableErrors[outcome.code], string(outcome.body)}
	}
	return outcome.body, nil
}

// Handle answers a request from another broker's [Transport]. Only brokers may be allowed to reach
// it, since it reads any topic for whoever asks.
func (t *Tables) Handle(ctx context.Context, req []byte) (reply []byte, err error) {
	r := &kbin.Reader{Src: req}
	kind, count, err := readRequestHeader(r, confirmEndKind)
	if err != nil {
		return nil, err
	}
	calls, err := readCalls(r, count, readTableCall)
	if err != nil {
		return nil, err
	}
	if err := t.CheckFormat(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, tableHandleTimeout)
	defer cancel()
	var confirmed map[tableTarget]*confirmation
	if kind != getStaleKind {
		confirmed = t.confirmAll(ctx, calls)
	}
	var body []byte
	for _, c := range calls {
		err := errReplyFull
		if len(reply) < maxTableReplyBytes {
			body, err = t.serve(ctx, body[:0], kind, c, confirmed[c.tableTarget])
		}
		reply = appendTableOutcome(reply, body, err)
	}
	return reply, nil
}

type confirmation struct {
	read replica.ConfirmedRead
	err  error
}

// confirmAll confirms the leadership of each partition that the calls name.
func (t *Tables) confirmAll(ctx context.Context, calls []tableCall) map[tableTarget]*confirmation {
	confirmed := map[tableTarget]*confirmation{}
	var targets []tableTarget
	for _, c := range calls {
		if confirmed[c.tableTarget] == nil {
			confirmed[c.tableTarget] = new(confirmation)
			targets = append(targets, c.tableTarget)
		}
	}
	sideBySide(len(targets), func(i int) {
		c := confirmed[targets[i]]
		c.read, c.err = t.confirmRead(ctx, targets[i])
	})
	return confirmed
}

// serve appends a call's result to dst. A stale read has no confirmation.
func (t *Tables) serve(ctx context.Context, dst []byte, kind callKind, c tableCall, confirmed *confirmation) ([]byte, error) {
	switch {
	case kind == getStaleKind:
		p, err := t.replicaOf(c.tableTarget)
		if err != nil {
			return dst, err
		}
		rec, err := p.LastStale(ctx, c.key)
		return appendRecord(dst, rec), err
	case confirmed.err != nil:
		return dst, confirmed.err
	case kind == confirmEndKind:
		return appendEnd(dst, endOf(confirmed.read)), nil
	}
	rec, err := confirmed.read.Last(ctx, c.key)
	return appendRecord(dst, rec), err
}

func encodeTableCall(target tableTarget, key []byte) []byte {
	const fixedBytes = 2 + 16 + 4 + 4 + 4
	dst := kbin.AppendString(make([]byte, 0, fixedBytes+len(target.Topic)+len(key)), target.Topic)
	dst = kbin.AppendUuid(dst, target.topicID)
	dst = kbin.AppendInt32(dst, target.Partition)
	dst = kbin.AppendInt32(dst, target.leaderEpoch)
	return kbin.AppendBytes(dst, key)
}

func readTableCall(r *kbin.Reader) (c tableCall) {
	c.Topic = r.String()
	c.topicID = r.Uuid()
	c.Partition = r.Int32()
	c.leaderEpoch = r.Int32()
	c.key = r.Bytes()
	return c
}

func appendTableOutcome(dst, body []byte, err error) []byte {
	if err == nil {
		return kbin.AppendBytes(append(dst, 0), body)
	}
	code := slices.IndexFunc(tableErrors, func(known error) bool { return errors.Is(err, known) })
	text := err.Error()
	return kbin.AppendBytes(append(dst, byte(max(code, 1))), []byte(text[:min(len(text), maxErrorText)]))
}

func readTableOutcome(r *kbin.Reader) (tableOutcome, bool) {
	outcome := tableOutcome{code: r.Int8(), body: r.Bytes()}
	return outcome, r.Ok()
}

func appendRecord(dst []byte, rec record.Record) []byte {
	dst = kbin.AppendInt64(dst, rec.Offset)
	dst = kbin.AppendInt64(dst, record.Timestamp(rec.Time))
	dst = kbin.AppendBytes(dst, rec.Value)
	dst = kbin.AppendArrayLen(dst, len(rec.Headers))
	for _, h := range rec.Headers {
		dst = kbin.AppendBytes(dst, []byte(h.Key))
		dst = kbin.AppendNullableBytes(dst, h.Value)
	}
	return dst
}

// decodeRecord copies the body, so that a record does not keep the whole reply in memory.
func decodeRecord(body, key []byte) (record.Record, error) {
	r := &kbin.Reader{Src: bytes.Clone(body)}
	rec := record.Record{Key: bytes.Clone(key)}
	rec.Offset = r.Int64()
	rec.Time = record.Time(r.Int64())
	rec.Value = r.Bytes()
	for range r.ArrayLen() {
		rec.Headers = append(rec.Headers, record.Header{Key: string(r.Bytes()), Value: r.NullableBytes()})
	}
	if !r.Ok() {
		return record.Record{}, fmt.Errorf("a record: %w", errMalformed)
	}
	return rec, nil
}

func appendEnd(dst []byte, end ConfirmedEnd) []byte {
	dst = kbin.AppendInt32(dst, end.LeaderEpoch)
	dst = kbin.AppendInt64(dst, end.HighWatermark)
	return kbin.AppendInt64(dst, end.Rewrites)
}

func decodeEnd(body []byte) (ConfirmedEnd, error) {
	r := &kbin.Reader{Src: body}
	end := ConfirmedEnd{LeaderEpoch: r.Int32(), HighWatermark: r.Int64(), Rewrites: r.Int64()}
	if !r.Ok() {
		return ConfirmedEnd{}, fmt.Errorf("an end: %w", errMalformed)
	}
	return end, nil
}
