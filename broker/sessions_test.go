package broker_test

import (
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	kgooauth "github.com/twmb/franz-go/pkg/sasl/oauth"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/testing/testissuer"
)

// A saslSite is a cluster on a fake clock that takes any password, and an issuer's tokens.
type saslSite struct {
	*brokertest.Cluster
	t      *testing.T
	issuer *testissuer.Issuer
	logs   logBuffer
}

func withSessions(t *testing.T, brokers int, maxSession string, test func(*testing.T, *saslSite)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &saslSite{t: t, issuer: testissuer.New(t)}
		tokens, err := oauth.New(oauth.Config{KeySet: s.issuer.KeySetFile(), Issuer: testissuer.Name, Audiences: []string{testissuer.Audience}})
		require.NoError(t, err)
		s.Cluster = brokertest.Start(t, brokertest.Config{
			Brokers: brokers, InMemory: true, Settings: map[string]string{"connections.max.reauth.ms": maxSession},
			Configure: func(cfg *broker.Config) {
				cfg.Security.Authenticator, cfg.Logger = auth.Combine(anyPassword, tokens), s.logs.logger()
				cfg.Identity = broker.Identity{SASL: saslplain.Auth{User: "broker", Pass: "any"}.AsMechanism(), Principals: []string{"User:broker"}}
			},
		})
		test(t, s)
	})
}

func (s *saslSite) dial() rawConn { return dialRaw(s.t, s.Dial, s.Addrs()[0]) }

func password(user string) string { return "\x00" + user + "\x00any" }

func (s *saslSite) bearer(user string, lifetime time.Duration) string {
	return "n,,\x01auth=Bearer " + s.issuer.Token(user, lifetime, nil) + "\x01\x01"
}

func (c rawConn) handshake(version int16, mechanism string) error {
	resp := &kmsg.SASLHandshakeResponse{Version: version}
	c.send(frame(&kmsg.SASLHandshakeRequest{Version: version, Mechanism: mechanism}, 0))
	c.receive(resp)
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (c rawConn) authenticate(message string) *kmsg.SASLAuthenticateResponse {
	resp := &kmsg.SASLAuthenticateResponse{Version: 1}
	c.send(frame(&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(message)}, 0))
	c.receive(resp)
	return resp
}

// logIn returns the session's lifetime.
func (c rawConn) logIn(mechanism, message string) time.Duration {
	require.NoError(c.t, c.handshake(1, mechanism))
	resp := c.authenticate(message)
	require.Zero(c.t, resp.ErrorCode)
	require.Empty(c.t, resp.SASLAuthBytes)
	return time.Duration(resp.SessionLifetimeMillis) * time.Millisecond
}

// isServed reports whether a request is answered, and not with the end of the connection.
func (c rawConn) isServed() bool {
	_, _ = c.Write(frame(&kmsg.MetadataRequest{Version: 1}, 0))
	var size [4]byte
	if _, err := io.ReadFull(c, size[:]); err != nil {
		return false
	}
	_, err := io.CopyN(io.Discard, c, int64((&kbin.Reader{Src: size[:]}).Int32()))
	return err == nil
}

func TestASessionEndsWithItsTokenOrItsLimitUnlessItIsRenewed(t *testing.T) {
	withSessions(t, 1, "600000", func(t *testing.T, s *saslSite) {
		byToken, byLimit, renewed := s.dial(), s.dial(), s.dial()
		require.InDelta(t, time.Minute, byToken.logIn(oauth.Mechanism, s.bearer("ann", time.Minute)), float64(time.Second))
		require.Equal(t, 10*time.Minute, byLimit.logIn(oauth.Mechanism, s.bearer("ann", time.Hour)))
		require.Equal(t, 10*time.Minute, renewed.logIn("PLAIN", password("ann")))

		time.Sleep(58 * time.Second)
		require.True(t, byToken.isServed())
		time.Sleep(2 * time.Second)
		require.False(t, byToken.isServed())
		time.Sleep(8 * time.Minute)
		require.True(t, byLimit.isServed())
		require.Equal(t, 10*time.Minute, renewed.logIn("PLAIN", password("ann")))
		time.Sleep(time.Minute)
		require.False(t, byLimit.isServed())
		require.True(t, renewed.isServed())
		require.Contains(t, s.logs.String(), "session has expired")
	})
}

func TestASessionEndsThoughItsClientWasNeverTold(t *testing.T) {
	withSessions(t, 1, "0", func(t *testing.T, s *saslSite) {
		late, token := s.dial(), s.bearer("ann", 2*time.Second)
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(2*time.Second - time.Microsecond)))
		require.Equal(t, time.Millisecond, late.logIn(oauth.Mechanism, token), "zero would mean no limit")
		time.Sleep(time.Microsecond)
		require.False(t, late.isServed())

		old := s.dial()
		require.NoError(t, old.handshake(0, oauth.Mechanism))
		old.send(kbin.AppendBytes(nil, []byte(s.bearer("ann", time.Minute))))
		_, err := io.ReadFull(old, make([]byte, 4))
		require.NoError(t, err)
		require.True(t, old.isServed())
		time.Sleep(time.Minute)
		require.False(t, old.isServed())

		endless := s.dial()
		require.Zero(t, endless.logIn("PLAIN", password("ann")))
		require.ErrorIs(t, endless.handshake(1, "PLAIN"), kerr.IllegalSaslState)
		require.True(t, endless.isServed())
	})
}

func TestARenewalProvesTheSamePrincipalByTheSameMechanism(t *testing.T) {
	withSessions(t, 1, "60000", func(t *testing.T, s *saslSite) {
		loggedIn := func() rawConn {
			conn := s.dial()
			conn.logIn("PLAIN", password("ann"))
			return conn
		}
		another := loggedIn()
		require.NoError(t, another.handshake(1, "PLAIN"))
		require.Equal(t, kerr.SaslAuthenticationFailed.Code, another.authenticate(password("broker")).ErrorCode)
		require.False(t, another.isServed())

		byToken := loggedIn()
		require.NoError(t, byToken.handshake(1, oauth.Mechanism))
		byToken.send(frame(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(s.bearer("ann", time.Hour))}, 0))
		answer, _ := io.ReadAll(byToken)
		require.Empty(t, answer)

		unfinished := loggedIn()
		require.NoError(t, unfinished.handshake(1, "PLAIN"))
		require.False(t, unfinished.isServed())

		hasty := loggedIn()
		hasty.logIn("PLAIN", password("ann"))
		require.ErrorIs(t, hasty.handshake(1, "PLAIN"), kerr.IllegalSaslState)
		time.Sleep(2 * time.Minute)
		hasty.logIn("PLAIN", password("ann"))
		require.True(t, hasty.isServed(), "an idle client may renew a session that is over")
	})
}

func TestABadTokenIsAnsweredWithAChallengeAndThenRefused(t *testing.T) {
	withSessions(t, 1, "0", func(t *testing.T, s *saslSite) {
		conn := s.dial()
		require.NoError(t, conn.handshake(1, oauth.Mechanism))
		challenge := conn.authenticate(s.bearer("ann", -time.Hour))
		require.Zero(t, challenge.ErrorCode)
		require.Contains(t, string(challenge.SASLAuthBytes), "invalid_token")
		require.Equal(t, kerr.SaslAuthenticationFailed.Code, conn.authenticate(s.bearer("ann", time.Hour)).ErrorCode)
		require.False(t, conn.isServed())
		require.EqualValues(t, 1, s.Broker(1).Stats().FailedLogins)
		require.Contains(t, s.logs.String(), "the token expired at")
	})
}

func TestAClusterAndItsClientsCarryOnThroughManySessions(t *testing.T) {
	withSessions(t, 3, "20000", func(t *testing.T, s *saslSite) {
		var tokens atomic.Int32
		client := connect(t, s.Addrs()[0], kgo.Dialer(s.Dial), kgo.AllowAutoTopicCreation(), kgo.SASL(kgooauth.Oauth(func(context.Context) (kgooauth.Auth, error) {
			tokens.Add(1)
			return kgooauth.Auth{Token: s.issuer.Token("ann", 15*time.Second, nil)}, nil
		})))
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("first")).FirstErr())
		s.logs.take()
		for range 100 {
			time.Sleep(time.Second)
			require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord("next")).FirstErr())
		}
		require.Greater(t, tokens.Load(), int32(6))
		require.NotContains(t, s.logs.String(), "session has expired")
		require.NotContains(t, s.logs.String(), "level=WARN")
		for _, b := range []*broker.Broker{s.Broker(1), s.Broker(2), s.Broker(3)} {
			require.EqualValues(t, 101, replicaOf(b).End)
			require.Zero(t, b.Stats().ISRShrinks)
		}
	})
}

func TestATokenInTheBrokersNameMakesNoBroker(t *testing.T) {
	withSessions(t, 1, "0", func(t *testing.T, s *saslSite) {
		for mechanism, message := range map[string]string{"PLAIN": password("broker"), oauth.Mechanism: s.bearer("broker", time.Hour)} {
			conn := s.dial()
			conn.logIn(mechanism, message)
			require.Equal(t, mechanism == "PLAIN", peerAnswers(t, conn, peer.ControllerKey))
		}
	})
}
