package wiring

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/peerconn"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// ErrUnreachable means that a message found no broker at its address that would take it, or that
// either end went away before the reply came.
var ErrUnreachable = errors.New("unreachable")

// A part names the receiver of a message within a broker. Its value is sent between brokers.
type part = peerconn.Key

const (
	controllerPart   part = 0
	replicasPart     part = 1
	transactionsPart part = 2
	sharesPart       part = 3
	tablesPart       part = 4
)

// partCosts estimates, for each part, the memory that a request takes once it is decoded.
var partCosts = map[part]func(req []byte) int64{
	controllerPart:   peerlimit.JSONCost,
	replicasPart:     peerlimit.ReplicaCost,
	transactionsPart: peerlimit.TransactionsCost,
	sharesPart:       peerlimit.SharesCost,
	tablesPart:       peerlimit.TablesCost,
}

// Link carries one broker's messages to and from the others. [Listen] returns one that uses TCP, and
// [Network.Attach] one for brokers that share a process. It is safe for concurrent use.
type Link struct {
	addr    string
	carrier carrier
	// open ends when the link closes.
	open   context.Context
	cancel context.CancelFunc

	mu       sync.RWMutex
	handlers map[part]handler
}

// A carrier is what moves a link's messages.
type carrier interface {
	// roundTrip may read the reply into buf. Its context ends when the link closes.
	roundTrip(ctx context.Context, to part, addr string, req, buf []byte) ([]byte, error)
	// close is called once the link has closed, perhaps more than once.
	close()
}

// A handler adds the answer to a request to reply.
type handler func(ctx context.Context, req []byte, reply *zerocopy.Message) error

func newLink(addr string) *Link {
	l := &Link{addr: addr, handlers: map[part]handler{}}
	l.open, l.cancel = context.WithCancel(context.Background())
	return l
}

// Addr returns the address at which the others reach this broker, which is the one to put in
// [controller.Config].
func (l *Link) Addr() string { return l.addr }

// Serve makes the link deliver incoming messages to a broker's node and replicas. It returns at
// once. Call it before starting the node.
func (l *Link) Serve(node *controller.Node, replicas *replica.Manager) {
	l.serve(controllerPart, node != nil, bytesHandler(node.Handle))
	l.serve(replicasPart, replicas != nil, replicas.Handle)
}

// ServeTransactions is [Link.Serve] for a broker's transaction coordinator.
func (l *Link) ServeTransactions(transactions *Transactions) {
	l.serve(transactionsPart, transactions != nil, bytesHandler(transactions.Handle))
}

// ServeShares is [Link.Serve] for a broker's share partitions and their state.
func (l *Link) ServeShares(shares *Shares) {
	l.serve(sharesPart, shares != nil, bytesHandler(shares.Handle))
}

// ServeTables is [Link.Serve] for the reads of a broker's replicas by key.
func (l *Link) ServeTables(tables *Tables) {
	l.serve(tablesPart, tables != nil, bytesHandler(tables.Handle))
}

// serve sets a part's handler, or removes it if the broker has no such part.
func (l *Link) serve(p part, present bool, h handler) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if present {
		l.handlers[p] = h
	} else {
		delete(l.handlers, p)
	}
}

func bytesHandler(handle func(context.Context, []byte) ([]byte, error)) handler {
	return func(ctx context.Context, req []byte, reply *zerocopy.Message) error {
		answer, err := handle(ctx, req)
		reply.AddBytes(answer)
		return err
	}
}

// handle passes another broker's request to one of this broker's parts.
func (l *Link) handle(ctx context.Context, to part, req []byte, reply *zerocopy.Message) error {
	l.mu.RLock()
	h := l.handlers[to]
	l.mu.RUnlock()
	if h == nil {
		return fmt.Errorf("%w: the broker does not serve part %d", ErrUnreachable, to)
	}
	return h(ctx, req, reply)
}

// Close cuts the broker off in both directions, fails the messages in flight, and frees the address.
// It waits for no other broker. It may be called again, and always returns nil.
func (l *Link) Close() error {
	l.cancel()
	l.carrier.close()
	return nil
}

// ControllerTransport returns the transport for the broker's [controller.Config].
func (l *Link) ControllerTransport() controller.Transport { return l.transport(controllerPart) }

// ReplicaTransport returns the transport for the broker's [replica.Config].
func (l *Link) ReplicaTransport() replica.Transport { return l.transport(replicasPart) }

// TransactionsTransport returns the transport for the broker's [TransactionsConfig].
func (l *Link) TransactionsTransport() Transport { return l.transport(transactionsPart) }

// SharesTransport returns the transport for the broker's [SharesConfig].
func (l *Link) SharesTransport() Transport { return l.transport(sharesPart) }

// TablesTransport returns the transport for the broker's [TablesConfig].
func (l *Link) TablesTransport() Transport { return l.transport(tablesPart) }

// transport returns nil for a nil link, which is a lone broker's.
func (l *Link) transport(to part) replica.ReusingTransport {
	if l == nil {
		return nil
	}
	return linkTransport{l, to}
}

type linkTransport struct {
	from *Link
	to   part
}

func (t linkTransport) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	return t.RoundTripInto(ctx, addr, req, nil)
}

func (t linkTransport) RoundTripInto(ctx context.Context, addr string, req, buf []byte) (reply []byte, err error) {
	if t.from.open.Err() == nil {
		ctx, cancel := syncx.JoinContext(ctx, t.from.open)
		defer cancel()
		reply, err = t.from.carrier.roundTrip(ctx, t.to, addr, req, buf)
	}
	if t.from.open.Err() != nil {
		err = ErrUnreachable
	}
	if err != nil {
		return nil, fmt.Errorf("wiring: %s to %s: %w", t.from.addr, addr, err)
	}
	return reply, nil
}
