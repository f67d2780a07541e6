package wiring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// ErrUnreachable means that a message found no broker at its address, or that either
// end left the [Network] before the reply came.
var ErrUnreachable = errors.New("unreachable")

// Network carries messages between brokers in one process, as plain calls. It starts
// no goroutine and works under testing/synctest. The zero value is ready, and it is
// safe for concurrent use.
type Network struct {
	mu    sync.Mutex
	links map[string]*Link
}

// Link is one broker's place on a [Network].
type Link struct {
	network *Network
	addr    string
	// open ends when the link closes.
	open   context.Context
	cancel context.CancelFunc

	// Network.mu guards these, which are nil until Serve.
	node     *controller.Node
	replicas *replica.Manager
	// These are guarded likewise, and are nil until ServeTransactions and ServeShares.
	transactions *Transactions
	shares       *Shares
}

// Attach claims an address, which is the one to put in [controller.Config].
func (n *Network) Attach(addr string) (*Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[addr] != nil {
		return nil, fmt.Errorf("wiring: address %q is in use", addr)
	}
	if n.links == nil {
		n.links = map[string]*Link{}
	}
	l := &Link{network: n, addr: addr}
	l.open, l.cancel = context.WithCancel(context.Background())
	n.links[addr] = l
	return l, nil
}

// Serve makes the link deliver incoming messages to a broker's node and replicas. It returns at
// once. Call it before starting the node.
func (l *Link) Serve(node *controller.Node, replicas *replica.Manager) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.node, l.replicas = node, replicas
}

// ServeTransactions is [Link.Serve] for a broker's transaction coordinator.
func (l *Link) ServeTransactions(transactions *Transactions) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.transactions = transactions
}

// ServeShares is [Link.Serve] for a broker's share partitions and their state.
func (l *Link) ServeShares(shares *Shares) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.shares = shares
}

// Close cuts the broker off in both directions, fails the messages in flight, and
// frees the address. It may be called again, and always returns nil.
func (l *Link) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	l.cancel()
	if l.network.links[l.addr] == l {
		delete(l.network.links, l.addr)
	}
	return nil
}

// ControllerTransport returns the transport for the broker's [controller.Config].
func (l *Link) ControllerTransport() controller.Transport {
	return transport{l, func(ctx context.Context, to Link, req []byte) ([]byte, error) {
		if to.node == nil {
			return nil, ErrUnreachable
		}
		return to.node.Handle(ctx, req)
	}}
}

// ReplicaTransport returns the transport for the broker's [replica.Config].
func (l *Link) ReplicaTransport() replica.Transport {
	return transport{l, func(ctx context.Context, to Link, req []byte) ([]byte, error) {
		if to.replicas == nil {
			return nil, ErrUnreachable
		}
		var reply zerocopy.Message
		defer reply.Reset()
		if err := to.replicas.Handle(ctx, req, &reply); err != nil {
			return nil, err
		}
		received := bytes.NewBuffer(make([]byte, 0, reply.Len()))
		_, err := reply.Send(received)
		return received.Bytes(), err
	}}
}

// TransactionsTransport returns the transport for the broker's [TransactionsConfig].
func (l *Link) TransactionsTransport() Transport {
	return transport{l, func(ctx context.Context, to Link, req []byte) ([]byte, error) {
		if to.transactions == nil {
			return nil, ErrUnreachable
		}
		return to.transactions.Handle(ctx, req)
	}}
}

// SharesTransport returns the transport for the broker's [SharesConfig].
func (l *Link) SharesTransport() Transport {
	return transport{l, func(ctx context.Context, to Link, req []byte) ([]byte, error) {
		if to.shares == nil {
			return nil, ErrUnreachable
		}
		return to.shares.Handle(ctx, req)
	}}
}

// find returns a copy of the link at an address, which can be read without the mutex.
func (n *Network) find(addr string) (Link, bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[addr]; l != nil {
		return *l, true
	}
	return Link{}, false
}

type transport struct {
	from    *Link
	deliver func(ctx context.Context, to Link, req []byte) ([]byte, error)
}

func (t transport) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	reply, err := t.roundTrip(ctx, addr, req)
	if err != nil {
		return nil, fmt.Errorf("wiring: %s to %s: %w", t.from.addr, addr, err)
	}
	return reply, nil
}

// roundTrip calls the receiver, and fails if either link closes before it returns.
func (t transport) roundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	to, ok := t.from.network.find(addr)
	if !ok || t.from.open.Err() != nil {
		return nil, ErrUnreachable
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.from.open, cancel)()
	defer context.AfterFunc(to.open, cancel)()
	reply, err := t.deliver(ctx, to, req)
	if t.from.open.Err() != nil || to.open.Err() != nil {
		return nil, ErrUnreachable
	}
	return reply, err
}
