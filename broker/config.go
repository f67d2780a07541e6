package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strconv"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/wiring"
)

// Config describes a broker. Only Dir is required.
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
	// Logger hears of elections, recoveries and failures. Nil discards.
	Logger *slog.Logger

	// Store makes the broker one of a cluster, with all that share the store. The
	// caller closes it, after the broker. Nil makes a lone broker, whose metadata is in Dir.
	Store controller.Store
	// ID tells the brokers of a cluster apart, and must stay the same for a directory.
	ID brokerkit.BrokerID
	// Rack names what the broker fails together with. Replicas are spread over racks.
	Rack string
	// Elector chooses the controller. Nil races for a key in the store.
	Elector controller.Elector
	// Placement chooses the replicas of new partitions. Nil spreads them evenly.
	Placement controller.Placement
	// Intercept, unless nil, sees each client's request before it takes effect, and can
	// change, delay or answer it. It holds up that connection only. The context ends when
	// the broker stops.
	Intercept func(context.Context, Request) Verdict

	// Listener is used in place of Listen. The broker closes it, even if Start fails.
	Listener net.Listener
	// Dial connects to other brokers. Nil uses TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// FS holds Dir. Nil is the real disk. Any other needs a Store.
	FS vfs.FS
}

// complete checks cfg and returns a copy with its defaults filled in.
func (cfg Config) complete() (Config, error) {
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
	given := cfg.Settings
	if err := settings.CheckBroker(given); err != nil {
		return cfg, err
	}
	cfg.Settings = map[string]string{}
	if cfg.Store != nil {
		cfg.Settings = wiring.ClusterSettings(nil)
	}
	maps.Copy(cfg.Settings, given)

	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	cfg.Logger = cfg.Logger.With("broker", cfg.ID)
	if cfg.Dial == nil {
		cfg.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	}
	var err error
	if cfg.FS == nil {
		cfg.Dir, err = filepath.Abs(cfg.Dir) // the program may change its working directory
	}
	return cfg, err
}

func listen(ctx context.Context, addr string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on must be HOST:PORT: %w", err)
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}

// unlistedAddr is the address of a broker that has no port. It resolves nowhere.
const unlistedAddr = "brokerkit.invalid:9092"

// advertised returns the address to give out for l, which may be nil.
func advertised(asked string, l net.Listener) (string, error) {
	actual := unlistedAddr
	if l != nil {
		actual = l.Addr().String()
	}
	host, port, err := net.SplitHostPort(actual)
	if asked == "" {
		if err != nil {
			return "", fmt.Errorf("the listener's address is not HOST:PORT, so set Advertise: %w", err)
		}
		if isEveryInterface(host) {
			host, err = os.Hostname()
		}
		return net.JoinHostPort(host, port), err
	}

	host, askedPort, err := net.SplitHostPort(asked)
	if err != nil {
		return "", fmt.Errorf("the address to advertise must be HOST:PORT: %w", err)
	}
	if askedPort != "0" {
		port = askedPort
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || isEveryInterface(host) {
		return "", fmt.Errorf("no client could connect to the advertised address %q", asked)
	}
	return net.JoinHostPort(host, port), nil
}

func isEveryInterface(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
