package wiring

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// Network carries messages between brokers in one process, as plain calls. It starts
// no goroutine and works under testing/synctest. The zero value is ready, and it is
// safe for concurrent use.
type Network struct {
	mu    sync.Mutex
	links map[string]*Link
}

// Attach claims an address, which is the one to put in controller.Config.
func (n *Network) Attach(addr string) (*Link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.links[addr] != nil {
		return nil, fmt.Errorf("wiring: address %q is in use", addr)
	}
	if n.links == nil {
		n.links = map[string]*Link{}
	}
	l := newLink(addr)
	l.carrier = networkCarrier{n, l}
	n.links[addr] = l
	return l, nil
}

func (n *Network) find(addr string) *Link {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.links[addr]
}

type networkCarrier struct {
	network *Network
	link    *Link
}

// roundTrip calls the receiver, and fails if its link closes before it returns.
func (c networkCarrier) roundTrip(ctx context.Context, to part, addr string, req, buf []byte) ([]byte, error) {
	receiver := c.network.find(addr)
	if receiver == nil {
		return nil, ErrUnreachable
	}
	ctx, cancel := syncx.JoinContext(ctx, receiver.open)
	defer cancel()
	var reply zerocopy.Message
	defer reply.Reset()
	err := receiver.handle(ctx, to, req, &reply)
	if receiver.open.Err() != nil {
		return nil, ErrUnreachable
	}
	if err != nil {
		return nil, err
	}
	received := bytes.NewBuffer(buf[:0])
	received.Grow(int(reply.Len()))
	_, err = reply.Send(received)
	return received.Bytes(), err
}

func (c networkCarrier) close() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if c.network.links[c.link.addr] == c.link {
		delete(c.network.links, c.link.addr)
	}
}
