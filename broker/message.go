package broker

import (
	"context"
	"errors"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// A Message is a record that is given to a [Handler], with the place that it came from. Its key,
// value and headers are the handler's own.
type Message struct {
	Record
	Topic     string
	Partition int32
	// Attempt counts the times that the record has been given to a handler, from 1.
	Attempt int

	// delivery is nil unless the message came from [Broker.Consume].
	delivery *delivery
}

// A Handler does the work for one message. If it returns an error or panics, the message is not
// skipped, but given to a handler again.
type Handler func(ctx context.Context, m Message) error

// ErrStop lets a [Handler] end the call that runs it. If the handler's error matches ErrStop, that
// call returns the error, and the message is left for whoever comes next.
var ErrStop = errors.New("the handler asked to stop")

// call runs the handler, and returns a panic as an error that matches [guard.ErrPanic].
func (h Handler) call(ctx context.Context, m Message) (err error) {
	defer guard.Recover(&err, "the handler")
	return h(ctx, m)
}
