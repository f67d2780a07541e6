package broker_test

import (
	"errors"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

// It is not parallel, since it counts what the whole process allocates.
func TestARequestBetweenBrokersIsBoundedInWhatItDecodesTo(t *testing.T) {
	store, logs := local.New(), new(logBuffer)
	t.Cleanup(func() { _ = store.Close() })
	b := start(t, broker.Config{Listen: ":0", Store: store, Logger: logs.logger()})
	require.NoError(t, b.Ready(t.Context()))
	peer := peer.NewClient(peer.ControllerKey, new(net.Dialer).DialContext)
	defer peer.Close()

	const entries = 3_000_000
	for _, list := range []string{
		`"topics":[` + strings.Repeat(`{},`, entries) + `{}]`,
		`"topics":[{"Assignment":[` + strings.Repeat(`[],`, entries) + `[]]}]`,
	} {
		message := []byte(`{"version":1,"op":"create_topics",` + list + `}`)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, overWire := peer.RoundTrip(t.Context(), b.Addr(), message)
		_, direct := b.Controller().Handle(t.Context(), message)
		runtime.ReadMemStats(&after)
		require.Error(t, overWire)
		require.ErrorIs(t, direct, controller.ErrLimit)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(6*len(message)))
		require.Contains(t, logs.take(), "PeerControl: it would decode to more than 128 MiB")
	}

	_, err := b.Controller().CreateTopics(t.Context(), make([]controller.TopicSpec, 1_000_000), controller.AdminOptions{})
	require.ErrorIs(t, err, controller.ErrLimit)

	// A broker with every partition that a cluster may have is within the limit.
	report := brokerkit.ReplicaReport{Status: brokerkit.ReplicaIntact, Summary: &brokerkit.LogSummary{Epochs: make([]brokerkit.EpochEnd, brokerkit.SummaryEpochs)}}
	report.Topic = strings.Repeat("t", 249)
	require.NoError(t, b.Controller().Report(t.Context(), slices.Repeat([]brokerkit.ReplicaReport{report}, 40_001)))
}

func TestABrokerRefusesAStoreWhosePortIsWeakerThanItsListeners(t *testing.T) {
	t.Parallel()
	ca, login := testcert.New(t), saslplain.Auth{User: "broker", Pass: "any"}.AsMechanism()
	id, own := ca.Issue("broker"), []string{"User:broker", "User:CN=broker"}
	withSASL := broker.Config{Security: broker.Security{Authenticator: anyPassword}, Identity: broker.Identity{SASL: login, Principals: own}}
	withACLs := broker.Config{Authorizer: auth.ACLs{}, Identity: broker.Identity{Principals: []string{auth.Anonymous}}}
	withTLS := broker.Config{Security: broker.Security{TLS: ca.ConfigFor(id)}, Identity: broker.Identity{TLS: ca.Config("")}}
	withMutual := broker.Config{Security: broker.Security{TLS: mutualTLS(ca, id)}, Identity: broker.Identity{TLS: ca.ConfigFor(id), Principals: own}}
	for name, tc := range map[string]struct {
		broker broker.Config
		store  raft.Config
		want   string
	}{
		"SASL and nothing":            {withSASL, raft.Config{}, "lets anyone change the cluster"},
		"ACLs and nothing":            {withACLs, raft.Config{}, "lets anyone change the cluster"},
		"SASL and only encryption":    {withSASL, raft.Config{TLS: ca.Config(""), ServerTLS: ca.ConfigFor(id)}, "lets anyone change the cluster"},
		"TLS and nothing":             {withTLS, raft.Config{}, "clear text"},
		"the authority of clients":    {withMutual, raft.Config{TLS: ca.ConfigFor(id)}, "clients have certificates too"},
		"that, and principals":        {withMutual, raft.Config{TLS: ca.ConfigFor(id), Principals: own}, ""},
		"an authority of its own":     {withSASL, raft.Config{TLS: testcert.New(t).Config("voter")}, ""},
		"TLS, and SASL in clear text": {withTLS, raft.Config{Authenticator: anyPassword, SASL: login, Principals: own}, "clear text"},
		"the brokers' own login":      {withSASL, raft.Config{Authenticator: anyPassword, SASL: login, Principals: own}, ""},
		"a trusted network":           {withACLs, raft.Config{TrustedNetwork: true}, ""},
		"no security on either side":  {broker.Config{}, raft.Config{}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			require.NoError(t, err)
			tc.store.Listener, tc.store.Voters, tc.store.Dir = listener, []raft.Voter{{Addr: listener.Addr().String()}}, t.TempDir()
			tc.store.ElectionTimeout = 100 * time.Millisecond
			store, err := raft.Open(t.Context(), tc.store)
			require.NoError(t, err)
			defer store.Close()
			tc.broker.Store, tc.broker.Listen, tc.broker.Dir = store, ":0", filepath.Join(t.TempDir(), "data")
			b, err := broker.Start(t.Context(), tc.broker)
			if tc.want != "" {
				require.ErrorContains(t, err, tc.want)
				return
			}
			require.NoError(t, err)
			require.NoError(t, errors.Join(b.Ready(t.Context()), b.Close()))
		})
	}
}
