package broker_test

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
)

func setPassword(t *testing.T, b *broker.Broker, user, password string) error {
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	altered, err := kadm.NewClient(client).AlterUserSCRAMs(t.Context(), nil, []kadm.UpsertSCRAM{{User: user, Mechanism: kadm.ScramSha256, Iterations: 4096, Password: password}})
	require.NoError(t, err)
	return altered[user].Err
}

func tryPassword(ctx context.Context, conn rawConn, user, password string) error {
	_, err := peer.Login(ctx, conn, "broker", nil, scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
	return err
}

func TestStoredUsersLogInEverywhereAndNeverAsBrokers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		users, err := auth.Users(map[string]string{"broker": "broker-secret", "ann": "in a file"})
		require.NoError(t, err)
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true, Configure: func(cfg *broker.Config) {
			cfg.Security.Authenticator = users
			cfg.Identity = broker.Identity{SASL: scram.Auth{User: "broker", Pass: "broker-secret"}.AsSha512Mechanism(), Principals: []string{"User:broker"}}
		}})
		requireLogin := func(user, password string, want error) {
			t.Helper()
			synctest.Wait()
			for _, addr := range c.Addrs() {
				require.ErrorIs(t, tryPassword(t.Context(), dialRaw(t, c.Dial, addr), user, password), want)
			}
		}
		b := c.Broker(2)
		requireLogin("bob, = é", "first", kerr.SaslAuthenticationFailed)
		require.NoError(t, setPassword(t, b, "bob, = é", "first"))
		requireLogin("bob, = é", "first", nil)

		require.NoError(t, setPassword(t, b, "ann", "changed"))
		requireLogin("ann", "changed", nil)
		requireLogin("ann", "in a file", kerr.SaslAuthenticationFailed)

		require.ErrorIs(t, setPassword(t, b, "broker", "mine"), kerr.UnacceptableCredential)
		stored, _ := b.Controller().Metadata().SCRAMCredential("ann", auth.MechanismScramSHA256)
		stored.User = "broker"
		errs, err := b.Controller().SetSCRAMCredentials(t.Context(), []brokerkit.SCRAMCredential{stored})
		require.NoError(t, err)
		require.NoError(t, errs[0])
		requireLogin("broker", "changed", kerr.SaslAuthenticationFailed)

		errs, err = b.Controller().RemoveSCRAMCredentials(t.Context(), []brokerkit.SCRAMCredential{
			{User: "bob, = é", Mechanism: auth.MechanismScramSHA256}, {User: "nobody", Mechanism: auth.MechanismScramSHA256}, {User: "\xff"},
		})
		require.NoError(t, err)
		require.NoError(t, errs[0])
		require.ErrorIs(t, errs[1], controller.ErrUnknownCredential)
		require.ErrorIs(t, errs[2], controller.ErrInvalidCredential)
		requireLogin("bob, = é", "first", kerr.SaslAuthenticationFailed)
	})
}

func TestStoredUsersOutliveARestartAndACopyAndNoPasswordIsKept(t *testing.T) {
	t.Parallel()
	users, err := auth.Users(nil)
	require.NoError(t, err)
	logs := new(logBuffer)
	cfg := broker.Config{Dir: t.TempDir(), Listen: ":0", Security: broker.Security{Authenticator: users}, Logger: logs.logger()}
	b := start(t, cfg)
	require.NoError(t, setPassword(t, b, "ann", "hunter2"))
	require.NoError(t, b.Close())
	require.NotContains(t, logs.String(), "hunter2")
	require.NoError(t, filepath.WalkDir(cfg.Dir, func(path string, _ fs.DirEntry, err error) error {
		data, _ := os.ReadFile(path)
		require.NotContains(t, string(data), "hunter2")
		return err
	}))

	from, err := local.Open(filepath.Join(cfg.Dir, "metadata.db"))
	require.NoError(t, err)
	to := local.New()
	t.Cleanup(func() { _ = to.Close() })
	require.NoError(t, controller.Copy(t.Context(), to, from))
	require.NoError(t, from.Close())
	cfg.Store, cfg.Identity = to, broker.Identity{SASL: scram.Auth{}.AsSha256Mechanism(), Principals: []string{"User:broker"}}
	b = start(t, cfg)
	require.NoError(t, connect(t, b.Addr(), kgo.SASL(scram.Auth{User: "ann", Pass: "hunter2"}.AsSha256Mechanism())).Ping(t.Context()))
}

// idle never leads, so that its broker never joins.
type idle struct{}

func (idle) Run(ctx context.Context, _ func(context.Context) error) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestABrokerThatHasNotJoinedRefusesNoStoredUser(t *testing.T) {
	t.Parallel()
	users, err := auth.Users(nil)
	require.NoError(t, err)
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	b := start(t, broker.Config{
		Listen: ":0", Store: store, Elector: idle{}, Security: broker.Security{Authenticator: users},
		Identity: broker.Identity{SASL: scram.Auth{}.AsSha256Mechanism(), Principals: []string{"User:broker"}},
	})
	conn, tried := dialRaw(t, new(net.Dialer).DialContext, b.Addr()), make(chan error)
	go func() { tried <- tryPassword(t.Context(), conn, "ann", "a") }()
	require.Eventually(t, func() bool { return b.Stats().Connections == 1 }, time.Minute, time.Millisecond)
	require.ErrorIs(t, tryPassword(t.Context(), dialRaw(t, new(net.Dialer).DialContext, b.Addr()), "broker", "a"), kerr.SaslAuthenticationFailed)
	require.NoError(t, b.Close())
	err = <-tried
	require.Error(t, err)
	require.NotErrorIs(t, err, kerr.SaslAuthenticationFailed)
}

func TestUsersAndSubnetsWaitForFormatTwo(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	require.NoError(t, start(t, broker.Config{Dir: dir}).Close())
	store, err := local.Open(filepath.Join(dir, "metadata.db"))
	require.NoError(t, err)
	_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, errors.Join(err, store.Close()))

	b := start(t, broker.Config{Dir: dir})
	rule := brokerkit.ACL{Principal: "User:*", Host: "10.0.0.0/8", Operation: brokerkit.OpAll, Deny: true, Resource: theTopic}
	errs, err := b.Controller().AddACLs(t.Context(), []brokerkit.ACL{rule})
	require.NoError(t, err)
	require.ErrorIs(t, errs[0], controller.ErrNeedsFormat)
	require.ErrorContains(t, errs[0], "brokerkit store format raise STORE 2")
	require.ErrorIs(t, setPassword(t, b, "ann", "a"), kerr.UnsupportedVersion)

	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	require.Eventually(t, func() bool { return b.Controller().Metadata().Format == 2 }, time.Minute, time.Millisecond)
	require.NoError(t, setPassword(t, b, "ann", "a"))
	grant(t, b, "*", rule)
}
