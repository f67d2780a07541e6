package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// Config describes a [Node]. Only Store is required.
//
// A panic in the Store, Elector, Placement or Transport is logged, and fails that call
// as an error would. One in the [Replicas] or an [Observer] stops the node.
type Config struct {
	ID brokerkit.BrokerID
	// Addr is what other brokers give their Transport to reach this one.
	Addr string
	// Rack names the broker's failure domain. Replicas are spread over racks.
	Rack string
	// Listeners holds further addresses by name, for [Metadata] to pass on to clients.
	Listeners map[string]string
	// Settings holds broker settings under Kafka's names.
	Settings map[string]string
	// Logger may be nil, to discard.
	Logger *slog.Logger

	// Store is shared by the cluster. The caller closes it, after the node.
	Store Store
	// Elector is [NewElector] if nil. All brokers of a cluster use the same kind.
	Elector Elector
	// Placement is [Spread] if nil.
	Placement Placement
	// Transport may be nil for a broker that is alone.
	Transport Transport

	// formats is the range of formats that this release supports. Only tests set another.
	formats formats.Range
}

// Transport carries requests to other brokers.
type Transport interface {
	// RoundTrip has the broker at addr pass req to [Node.Handle], and returns the
	// reply, which the caller then owns. It gives up when ctx ends.
	//
	// A request may wait at the other broker, and a second may be made meanwhile,
	// which must not queue behind it.
	RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error)
}

// Replicas is the part of a broker that holds the data, such as a replica.Manager.
type Replicas interface {
	// Identity says whose data the broker's directory holds.
	Identity() brokerkit.DirectoryIdentity
	// Apply carries out the next step of the metadata stream. Calls do not overlap,
	// and must not wait for an administrative call. An error stops the node.
	Apply(ctx context.Context, update brokerkit.Update) error
}

// An Observer is a part of a broker that acts on what its replicas come to lead,
// such as a wiring.Groups.
type Observer interface {
	// Applied follows each step of the metadata stream that the replicas have carried
	// out, before [Node.Metadata] shows it. It must not wait for the node.
	Applied(ctx context.Context, update brokerkit.Update)
}

// resolve checks the configuration, and returns a copy with its defaults filled in.
func (c Config) resolve() (Config, error) {
	switch {
	case c.ID < 0:
		return c, fmt.Errorf("broker id %d is negative", c.ID)
	case c.Store == nil:
		return c, errors.New("no store is configured")
	case c.Transport != nil && c.Addr == "":
		return c, errors.New("there is a transport, but no address at which to reach this broker")
	}
	c.Logger = guard.Logger(c.Logger)
	c.Store = guardedStore{c.Store}
	if c.Placement == nil {
		c.Placement = Spread
	}
	c.formats = cmp.Or(c.formats, formats.Supported())
	c.Settings = maps.Clone(c.Settings)
	c.Listeners = maps.Clone(c.Listeners)
	return c, settings.CheckBroker(c.Settings)
}
