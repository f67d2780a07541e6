package raft

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/principal"
)

// Config describes one broker's part in the store.
type Config struct {
	// Voters lists the same voters on every broker. It decides who votes only at the
	// first start. After that it says where to look for them, and which is this one.
	Voters []Voter
	// ID makes this Store a voter if Voters has it, and otherwise only a client.
	ID brokerkit.BrokerID
	// Dir holds a voter's files, in Dir/raft. It may be the broker's own directory.
	Dir string

	// TLS turns on mutual TLS. It needs a certificate that is good for both a server
	// and a client, and RootCAs, which also stands in for a nil ClientCAs.
	TLS *tls.Config
	// ServerTLS, unless nil, is used as it is on a voter's port, and TLS then only to connect.
	// With the first as a listener's and the second as a broker's identity, they need not be mutual.
	ServerTLS *tls.Config
	// Authenticator makes those who connect to a voter log in, and SASL is how this Store does.
	// They can be the main listener's and the broker's own. Stored users cannot log in here.
	Authenticator auth.Authenticator
	SASL          sasl.Mechanism
	// Principals holds those who may read and change everything: the brokers. It is required with
	// an Authenticator. With mutual TLS and none, any certificate from the authorities will do.
	Principals []string
	// PrincipalRules is as for a broker's listener.
	PrincipalRules string
	// TrustedNetwork says that only brokers can reach the voters' ports, so that a broker with
	// security accepts a store without. A voter then lets in anyone, and a Store uses TLS and
	// SASL only with voters that can. That also lets a cluster turn them on one voter at a time.
	TrustedNetwork bool

	// Listener is used in place of listening on the voter's own address. The store
	// closes it, even if Open fails.
	Listener net.Listener
	// Dial connects to voters, and is given the address as it is listed each time. A voter also
	// dials the other brokers' advertised addresses, to learn whether they have died: only an error
	// that wraps syscall.ECONNREFUSED says so. Nil uses TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)

	// ElectionTimeout is how long a voter waits on a silent leader. A new one is
	// usually elected within a quarter more, but may take three times this, which
	// must fit well within a broker's session timeout.
	// Zero selects 500 ms.
	ElectionTimeout time.Duration
	// Logger hears of elections, changes of voters and failures. Nil discards.
	Logger *slog.Logger

	rules principal.Rules

	// The rest are for tests.
	snapshotEvery uint64                // entries
	wrapFile      func(logFile) logFile // to fail the disk
	beforeApply   func(e command)       // to slow the state machine
}

// A Voter is one of those who keep the metadata.
type Voter struct {
	ID brokerkit.BrokerID
	// Addr is the HOST:PORT for Raft's traffic, which is not the broker's own port.
	Addr string
}

// String returns the voter as ID@HOST:PORT.
func (v Voter) String() string { return fmt.Sprintf("%d@%s", v.ID, v.Addr) }

// ParseVoters reads a list such as "1@a.example:9093,2@b.example:9093".
func ParseVoters(list string) ([]Voter, error) {
	var voters []Voter
	for item := range strings.SplitSeq(list, ",") {
		id, addr, ok := strings.Cut(strings.TrimSpace(item), "@")
		n, err := strconv.ParseUint(id, 10, 31)
		if !ok || err != nil {
			return nil, fmt.Errorf("raft: the voter %q is not ID@HOST:PORT", item)
		}
		voters = append(voters, Voter{ID: brokerkit.BrokerID(n), Addr: addr})
	}
	if err := checkVoters(voters...); err != nil {
		return nil, fmt.Errorf("raft: %w", err)
	}
	return voters, nil
}

func checkVoters(voters ...Voter) error {
	if len(voters) == 0 {
		return errors.New("no voters are listed")
	}
	for i, v := range voters {
		host, port, _ := net.SplitHostPort(v.Addr)
		number, err := strconv.ParseUint(port, 10, 16)
		switch {
		case v.ID < 0:
			return fmt.Errorf("the voter %v has a negative id", v)
		case err != nil || number == 0 || host == "" || net.ParseIP(host).IsUnspecified():
			return fmt.Errorf("the voter %v needs a HOST:PORT that the others can connect to", v)
		}
		for _, other := range voters[:i] {
			if other.ID == v.ID || other.Addr == v.Addr {
				return fmt.Errorf("the voters %v and %v share an id or an address", other, v)
			}
		}
	}
	return nil
}

const (
	defaultElectionTimeout = 500 * time.Millisecond
	minElectionTimeout     = 10 * time.Millisecond
	defaultSnapshotEvery   = 1024
)

// complete checks cfg and returns a copy with its defaults filled in.
func (cfg Config) complete() (Config, error) {
	if err := checkVoters(cfg.Voters...); err != nil {
		return cfg, err
	}
	cfg.Voters = slices.SortedFunc(slices.Values(cfg.Voters), compareVoters)
	return cfg.withDefaults()
}

func compareVoters(a, b Voter) int { return cmp.Compare(a.ID, b.ID) }

// withDefaults is complete for all but the voters.
func (cfg Config) withDefaults() (_ Config, err error) {
	cfg.ElectionTimeout = cmp.Or(cfg.ElectionTimeout, defaultElectionTimeout)
	if cfg.ElectionTimeout < minElectionTimeout {
		return cfg, fmt.Errorf("the election timeout %v is below %v", cfg.ElectionTimeout, minElectionTimeout)
	}
	cfg.snapshotEvery = cmp.Or(cfg.snapshotEvery, defaultSnapshotEvery)
	cfg.Logger = guard.Logger(cfg.Logger)
	cfg.Dial = guardnet.Dial(cfg.Dial)
	if cfg.Dir != "" {
		if cfg.Dir, err = filepath.Abs(cfg.Dir); err != nil { // the program may change its working directory
			return cfg, err
		}
	}
	err = cfg.completeSecurity()
	return cfg, err
}

// self returns this Store's entry among the voters.
func (cfg *Config) self() (Voter, bool) {
	i := slices.IndexFunc(cfg.Voters, func(v Voter) bool { return v.ID == cfg.ID })
	if i < 0 {
		return Voter{}, false
	}
	return cfg.Voters[i], true
}

// requestTimeout is how long a peer may take over a request that needs no disk.
func (cfg *Config) requestTimeout() time.Duration { return 2 * cfg.ElectionTimeout }

// transferTime is the extra time allowed for a message of that many bytes: one second per MiB.
func transferTime(size int) time.Duration { return time.Duration(size) * time.Second >> 20 }

// quorumWait is how long a call looks for a leader.
func (cfg *Config) quorumWait() time.Duration { return max(10*time.Second, 20*cfg.ElectionTimeout) }

// retryPause spaces the tries at a peer.
func (cfg *Config) retryPause() time.Duration { return cfg.ElectionTimeout / 10 }
