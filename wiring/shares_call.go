package wiring

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// The messages between brokers about share groups. A request is a batch of calls of one kind, and its
// reply has an outcome for each. Strings, bytes and lists have Kafka's encoding, in the form that is
// not flexible.
//
//	request   version i8 | kind i8 | [call]
//	outcome   error code i8 | bytes: the result, or the error's text
const (
	// shareSenders is how many requests of one kind go to one broker at once. Each acknowledgement waits
	// for a write, which should seldom have to wait for an earlier one's commit as well as its own.
	shareSenders = 4
	// maxShareReplyBytes is the size after which a reply asks for its other calls to be repeated.
	maxShareReplyBytes = 4 << 20
	// maxShareCallBytes keeps a request within the limit between brokers.
	maxShareCallBytes = 15 << 20
)

// The kinds of call. New ones go at the end.
const (
	initializeKind callKind = iota
	readKind
	writeKind
	summarizeKind
	deleteKind
	deadLetterKind
	endKind
)

// shareHandlers holds the function that answers each kind's requests.
var shareHandlers = []func(ctx context.Context, s *Shares, r *kbin.Reader, count int) ([]byte, error){
	initializeKind: initializeCall.handle,
	readKind:       readCall.handle,
	writeKind:      writeCall.handle,
	summarizeKind:  summarizeCall.handle,
	deleteKind:     deleteCall.handle,
	deadLetterKind: deadLetterCall.handle,
	endKind:        endCall.handle,
}

// shareErrors holds the error that each code stands for. An error is sent as the first that it matches,
// and any other as code 1. New ones go at the end.
var shareErrors = []error{
	1: share.ErrUnavailable, share.ErrNotCoordinator, share.ErrLoading, share.ErrFencedLeader, share.ErrNotRead,
	share.ErrFencedState, share.ErrUninitialized, share.ErrUnknownPartition, share.ErrInvalid, share.ErrLimit,
	controller.ErrNeedsFormat,
}

// A shareCall is one kind of call: what it does, and how it travels.
type shareCall[Req, Result any] struct {
	kind callKind
	// serve runs on the broker that the call is for.
	serve   func(context.Context, *Shares, Req) (Result, error)
	request codec[Req]
	result  codec[Result]
}

// A codec encodes and decodes a T. A failure to decode is left in the reader.
type codec[T any] struct {
	append func([]byte, T) []byte
	read   func(*kbin.Reader) T
}

// noResult is the codec of a call that returns only an error.
var noResult = codec[struct{}]{
	append: func(dst []byte, _ struct{}) []byte { return dst },
	read:   func(*kbin.Reader) struct{} { return struct{}{} },
}

type shareOutcome struct {
	code int8
	body []byte
}

// Handle answers a request from another broker's [Transport]. Only brokers may be allowed to reach
// it, since it changes any group's state for whoever asks.
func (s *Shares) Handle(ctx context.Context, req []byte) ([]byte, error) {
	r := &kbin.Reader{Src: req}
	kind, count, err := readRequestHeader(r, callKind(len(shareHandlers)-1))
	if err != nil {
		return nil, err
	}
	if err := s.CheckFormat(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, handleTimeout)
	defer cancel()
	return shareHandlers[kind](ctx, s, r, count)
}

func (c shareCall[Req, Result]) handle(ctx context.Context, s *Shares, r *kbin.Reader, count int) (reply []byte, err error) {
	reqs, err := readCalls(r, count, c.request.read)
	if err != nil {
		return nil, err
	}
	results, errs := make([]Result, count), make([]error, count)
	sideBySide(count, func(i int) { results[i], errs[i] = c.serve(ctx, s, reqs[i]) })
	for i, err := range errs {
		if err == nil && len(reply) > maxShareReplyBytes {
			err = errors.New("the reply is full")
		}
		if err == nil {
			reply = kbin.AppendBytes(append(reply, 0), c.result.append(nil, results[i]))
			continue
		}
		code := slices.IndexFunc(shareErrors, func(known error) bool { return errors.Is(err, known) })
		text := err.Error()
		reply = kbin.AppendBytes(append(reply, byte(max(code, 1))), []byte(text[:min(len(text), maxErrorText)]))
	}
	return reply, nil
}

// send makes the call once, on the broker at addr. If there is no outcome, its error is
// [share.ErrUnavailable].
func (c shareCall[Req, Result]) send(ctx context.Context, s *Shares, addr string, req Req) (Result, error) {
	var none Result
	encoded := c.request.append(nil, req)
	if len(encoded) > maxShareCallBytes {
		return none, fmt.Errorf("%w: the request takes %d bytes", share.ErrLimit, len(encoded))
	}
	outcome, err := s.calls.start(ctx, addr, c.kind, encoded, readShareOutcome).wait()
	switch {
	case err != nil:
		return none, fmt.Errorf("%w: %w", share.ErrUnavailable, err)
	case outcome.code < 0 || int(outcome.code) >= len(shareErrors):
		return none, remoteError{share.ErrUnavailable, string(outcome.body)}
	case outcome.code != 0:
		return none, remoteError{shareErrors[outcome.code], string(outcome.body)}
	}
	r := &kbin.Reader{Src: outcome.body}
	result := c.result.read(r)
	if !r.Ok() {
		return none, fmt.Errorf("%w: %w", share.ErrUnavailable, errMalformed)
	}
	return result, nil
}

func readShareOutcome(r *kbin.Reader) (shareOutcome, bool) {
	outcome := shareOutcome{code: r.Int8(), body: r.Bytes()}
	return outcome, r.Ok()
}
