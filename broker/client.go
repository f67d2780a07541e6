package broker

import (
	"context"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker/internal/server"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/memconn"
)

const dialTimeout = 10 * time.Second

// Addr returns the HOST:PORT that the broker advertises. If it opened no port,
// only [Broker.Dial] reaches that address.
func (b *Broker) Addr() string { return b.addr }

// ListenerAddr is [Broker.Addr] for one of [Config.OtherListeners]. It is empty if none
// has that name.
func (b *Broker) ListenerAddr(name string) string { return b.otherAddrs[name] }

// Dial connects a client to this broker through memory, and to the other brokers of its cluster in the
// same way as the broker itself does. A lone broker answers to any address.
//
// The client needs no TLS or SASL of its own, and may do everything: at this broker it is [auth.Local],
// and at the others it logs in with the cluster's [Identity]. Those credentials are sent only to the
// address of a live broker.
func (b *Broker) Dial(ctx context.Context, network, addr string) (net.Conn, error) {
	if b.cfg.Store != nil && addr != b.addr {
		known := slices.ContainsFunc(b.node.Metadata().Brokers, func(peer controller.Broker) bool { return peer.Addr == addr })
		if id := b.cfg.Identity; !known && (id.SASL != nil || id.TLS != nil) {
			return nil, &net.OpError{Op: "dial", Net: network, Err: fmt.Errorf("no live broker of this cluster advertises %s", addr)}
		}
		return b.dialPeer(ctx, network, addr)
	}
	err := ctx.Err()
	if err == nil {
		client, ours := memconn.Pipe()
		err = b.server.Adopt(ours, server.Listener{Local: true})
		if err == nil {
			return client, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: network, Err: err}
}

// Client returns a franz-go client that connects with [Broker.Dial], and creates
// topics on demand if the broker allows that. The caller closes it.
func (b *Broker) Client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(b.addr), kgo.Dialer(b.Dial), kgo.AllowAutoTopicCreation()}, opts...)...)
}
