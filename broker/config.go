package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"path/filepath"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/wiring"
)

// Config describes a broker. Only Dir is required.
//
// A panic in any function or interface given here is recovered. It fails the connection or the attempt in
// which it happened, and does not reach the program.
type Config struct {
	// Dir holds the broker's data, a partition in each Dir/TOPIC-N. It is created if
	// need be, and one broker at a time may use it.
	Dir string
	// Listen is the HOST:PORT to accept TCP connections on. With no host it is
	// loopback, and port 0 picks a free port. If it is empty, no port is opened.
	Listen string
	// Advertise is the HOST:PORT that clients and other brokers are told to connect
	// to. It defaults to the address listened on, or to the machine's name if that is
	// every interface. Port 0 stands for the port listened on.
	Advertise string
	// Settings holds broker settings under Kafka's names, such as num.partitions.
	Settings map[string]string
	// Logger receives elections, recoveries and failures. Nil discards.
	Logger *slog.Logger

	// Security guards the main listener, which is the one that Listen describes and that
	// brokers use among themselves.
	Security       Security
	OtherListeners []ListenerConfig
	// Authorizer decides what clients may do. Nil lets them do everything.
	Authorizer auth.Authorizer

	// Store makes the broker one of a cluster, with all that share the store. The
	// caller closes it, after the broker. Nil makes a lone broker, whose metadata is in Dir.
	Store controller.Store
	// ID tells the brokers of a cluster apart, and must stay the same for a directory.
	ID brokerkit.BrokerID
	// Rack names the broker's failure domain. A partition's replicas are spread over racks.
	Rack string
	// Identity is how this broker logs in at the others. It is needed once a cluster has security.
	Identity Identity
	// Elector chooses the controller. With nil, the brokers race to create a key in the store.
	Elector controller.Elector
	// Placement chooses the replicas of new partitions. Nil spreads them evenly.
	Placement controller.Placement
	// Assignors are strategies that the broker runs for the members of consumer groups (KIP-848) that
	// name them, besides "uniform" and "range". Give every broker of a cluster the same.
	Assignors []coordinator.ServerAssignor
	// Intercept, unless nil, sees each client's request before it takes effect, and can change, delay or
	// answer it. While it runs, the connection's later requests wait, and the request still counts towards
	// queued.max.request.bytes. It does not see a SASL login. The context ends when the broker stops, or
	// closes the connection.
	Intercept func(context.Context, Request) Verdict

	// Listener is used in place of Listen. The broker closes it, even if Start fails.
	Listener net.Listener
	// Dial connects to other brokers. Nil uses TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// FS is the file system that holds Dir. Nil is the real disk. Any other needs a Store.
	FS vfs.FS
}

// withDefaults checks cfg and returns a copy with its defaults filled in.
func (cfg Config) withDefaults() (Config, error) {
	switch {
	case cfg.Dir == "":
		return cfg, errors.New("no data directory is set")
	case cfg.ID < 0:
		return cfg, fmt.Errorf("id %d is negative", cfg.ID)
	case cfg.Listen != "" && cfg.Listener != nil:
		return cfg, errors.New("both Listen and Listener are set")
	case cfg.Store != nil && cfg.Listen == "" && cfg.Listener == nil:
		return cfg, errors.New("a broker in a cluster must listen, so that the others can reach it")
	case cfg.FS != nil && cfg.Store == nil:
		return cfg, errors.New("FS needs a Store, since a lone broker keeps its metadata on the real disk")
	}
	if err := cfg.checkSecurity(); err != nil {
		return cfg, err
	}
	given := cfg.Settings
	if err := settings.CheckBroker(given); err != nil {
		return cfg, err
	}
	cfg.Settings = map[string]string{}
	if cfg.Store != nil {
		cfg.Settings = wiring.ClusterSettings(nil)
	}
	maps.Copy(cfg.Settings, given)

	cfg.Logger = guard.Logger(cfg.Logger).With("broker", cfg.ID)
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	} else {
		cfg.Dial = guardDial(cfg.Dial)
	}
	var err error
	if cfg.FS == nil {
		cfg.Dir, err = filepath.Abs(cfg.Dir) // the program may change its working directory
	}
	return cfg, err
}
