package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Config configures a [Manager]. A panic in its FS, Transport or Controller counts as an
// error from that call.
type Config struct {
	ID brokerkit.BrokerID
	// Dir is the data directory. It is created if need be.
	Dir string
	// FS is the disk. Nil selects the real one.
	FS vfs.FS
	// Settings holds broker settings under Kafka's names. Those that an update
	// carries take precedence.
	Settings map[string]string
	// Transport may be nil for a broker that never follows another.
	Transport  Transport
	Controller Controller
	// Logger may be nil, to discard.
	Logger *slog.Logger
}

// Transport carries requests to other brokers.
type Transport interface {
	// RoundTrip has the broker at addr pass req to [Manager.Handle], and returns
	// the reply, which the caller then owns. It gives up when ctx ends. That may
	// be long after the call, so nothing may go on waiting for it.
	//
	// A request may wait at the other broker, and a second may be made meanwhile,
	// which must not queue behind it.
	RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error)
}

// ReusingTransport is a [Transport] that spares a follower new memory for each reply.
// Implementing it is optional.
type ReusingTransport interface {
	Transport
	// RoundTripInto is RoundTrip that may overwrite buf's capacity with the reply.
	// It keeps neither req nor buf.
	RoundTripInto(ctx context.Context, addr string, req, buf []byte) ([]byte, error)
}

// Controller is what replicas ask of the cluster's controller. A call that fails
// is made again, so it may well have taken effect.
type Controller interface {
	// ProposeISR returns one decision for each proposal, in order.
	ProposeISR(ctx context.Context, proposals []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error)
	// Report tells of logs that have no leader, are lost or failed, or were removed.
	Report(ctx context.Context, reports []brokerkit.ReplicaReport) error
}

// guardedController takes a call that panics for one that failed.
type guardedController struct{ next Controller }

func (c guardedController) ProposeISR(ctx context.Context, proposals []brokerkit.ISRProposal) (_ []brokerkit.ISRDecision, err error) {
	defer guard.Recover(&err, "Controller.ProposeISR")
	return c.next.ProposeISR(ctx, proposals)
}

func (c guardedController) Report(ctx context.Context, reports []brokerkit.ReplicaReport) (err error) {
	defer guard.Recover(&err, "Controller.Report")
	return c.next.Report(ctx, reports)
}

// resolve checks the configuration, and returns a copy with its defaults filled in.
func (c Config) resolve() (Config, error) {
	switch {
	case c.ID < 0:
		return c, fmt.Errorf("broker id %d is negative", c.ID)
	case c.Dir == "":
		return c, errors.New("no data directory is configured")
	case c.Controller == nil:
		return c, errors.New("no controller is configured")
	}
	c.FS = guardfs.Wrap(c.FS)
	c.Logger = guard.Logger(c.Logger)
	c.Controller = guardedController{c.Controller}
	c.Settings = maps.Clone(c.Settings)
	return c, settings.CheckBroker(c.Settings)
}
