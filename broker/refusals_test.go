package broker_test

import (
	"crypto/tls"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/wiring"
)

// guarded starts a broker that takes any password, and applies its ACLs.
func guarded(t *testing.T, authorizer auth.ACLs, logger *slog.Logger) *broker.Broker {
	return start(t, broker.Config{
		Listen: ":0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: authorizer, Logger: logger,
		Settings: map[string]string{"offsets.topic.num.partitions": "1"},
	})
}

func TestARefusedSearchForACoordinatorCreatesNoTopic(t *testing.T) {
	b := guarded(t, auth.ACLs{}, nil)
	for _, keys := range [][]string{{"g"}, {}} {
		_, err := ask(t, b, "stranger", &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: keys})
		require.NoError(t, err)
		_, created := b.Controller().Metadata().Topic(wiring.OffsetsTopic)
		require.False(t, created)
	}
}

func TestARuleForAHostThatNoClientHasIsRefused(t *testing.T) {
	b := guarded(t, auth.ACLs{}, nil)
	for host, valid := range map[string]bool{"*": true, "192.0.2.1": true, "::1": true, "192.0.2.0/24": true, "192.0.2.0/33": false, "build.invalid": false} {
		rule := may(brokerkit.OpWrite, theTopic)
		rule.Principal, rule.Host, rule.Deny = "User:*", host, true
		results, err := b.Controller().AddACLs(t.Context(), []brokerkit.ACL{rule})
		require.NoError(t, err)
		require.Equal(t, valid, results[0] == nil, host)
	}
}

func TestATransactionalIDIsNotJudgedAsAGroup(t *testing.T) {
	b := guarded(t, auth.ACLs{}, nil)
	resp, err := ask(t, b, "alice", &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "tx"})
	require.NoError(t, err)
	found := resp.(*kmsg.FindCoordinatorResponse)
	require.ErrorIs(t, kerr.ErrorForCode(found.ErrorCode), kerr.TransactionalIDAuthorizationFailed)
	require.Contains(t, *found.ErrorMessage, "TransactionalId")
}

func TestWhoeverMayWriteToANewTopicGetsAProducerID(t *testing.T) {
	b := guarded(t, auth.ACLs{AllowIfNone: true}, nil)
	denied := func() bool {
		resp, err := ask(t, b, "alice", &kmsg.InitProducerIDRequest{ProducerID: -1, ProducerEpoch: -1})
		require.NoError(t, err)
		return refused(resp)
	}
	grant(t, b, "admin", may(brokerkit.OpAll, theCluster))
	require.False(t, denied(), "no rule covers any topic")
	grant(t, b, "admin", may(brokerkit.OpAll, brokerkit.Resource{Kind: brokerkit.ResourceTopic, Name: "*"}))
	require.True(t, denied(), "every topic is the administrator's")
}

func TestDenialsDoNotFloodTheLog(t *testing.T) {
	logs := new(logBuffer)
	b := guarded(t, auth.ACLs{}, slog.New(slog.NewTextHandler(logs, nil)))
	resp, err := ask(t, b, strings.Repeat("u", 10_000), &kmsg.ListOffsetsRequest{Version: 1, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: "evil\n" + strings.Repeat("t", 10_000), Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 500)},
	}})
	require.NoError(t, err)
	require.True(t, refused(resp))
	require.EqualValues(t, 500, b.Stats().Denials)
	require.NoError(t, b.Close())
	require.Less(t, len(logs.String()), 32<<10)
	require.Contains(t, logs.String(), `name="evil\nttt`)
	require.Contains(t, logs.String(), `kind=denied reason="" count=480`)
}

func TestTheLogSaysThatAClientDistrustsTheCertificate(t *testing.T) {
	logs := new(logBuffer)
	b := start(t, broker.Config{Listen: ":0", Security: broker.Security{TLS: testcert.New(t).Config("server")}, Logger: logs.logger()})
	_, err := (&tls.Dialer{Config: testcert.New(t).Config("")}).DialContext(t.Context(), "tcp", b.Addr())
	require.Error(t, err)
	require.Eventually(t, func() bool {
		return strings.Contains(logs.String(), "the TLS handshake failed: remote error")
	}, time.Minute, time.Millisecond)
}

func TestPrincipalsThatNoBrokerCouldProveAreRefused(t *testing.T) {
	store, ca := local.New(), testcert.New(t)
	defer store.Close()
	principals, serverOnly := []string{"User:CN=broker"}, ca.Config("server")
	serverOnly.ClientAuth = tls.NoClientCert
	for _, cfg := range []broker.Config{
		{Identity: broker.Identity{Principals: principals}},
		{Identity: broker.Identity{Principals: principals, TLS: ca.Config("broker")}, Security: broker.Security{TLS: serverOnly}},
	} {
		cfg.Dir, cfg.Listen, cfg.Store = t.TempDir(), ":0", store
		b, err := broker.Start(t.Context(), cfg)
		if err == nil {
			_ = b.Close()
		}
		require.ErrorContains(t, err, auth.Anonymous)
	}
}

func TestTLSChosenForEachClientCountsAsAuthentication(t *testing.T) {
	store := local.New()
	defer store.Close()
	chosen := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, net.ErrClosed }}
	_, err := broker.Start(t.Context(), broker.Config{
		Dir: t.TempDir(), Listen: ":0", Store: store, Security: broker.Security{TLS: chosen}, Identity: broker.Identity{TLS: new(tls.Config)},
	})
	require.ErrorContains(t, err, "needs the principals of its own brokers")
}
