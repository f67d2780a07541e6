package importer_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/internal/importwire"
)

// authorized returns a cluster's configuration, in which only one operation on the cluster may be denied.
func authorized(op brokerkit.Operation, denied *atomic.Bool) brokertest.Config {
	return brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Security.Authenticator = auth.Plain(func(context.Context, auth.Credentials) error { return nil })
		cfg.Identity = broker.Identity{SASL: plain.Auth{User: "broker", Pass: "any"}.AsMechanism(), Principals: []string{"User:broker"}}
		cfg.Authorizer = auth.AuthorizerFunc(func(_ context.Context, a auth.Action) bool {
			return !denied.Load() || a.Resource.Kind != brokerkit.ResourceCluster || a.Operation != op
		})
	}}
}

func (s side) addRules() (forTopic []brokerkit.ACL) {
	rule := func(kind brokerkit.ResourceKind, name string) brokerkit.ACL {
		return brokerkit.ACL{Principal: "User:a", Host: "*", Operation: brokerkit.OpRead, Resource: brokerkit.Resource{Kind: kind, Name: name}}
	}
	forTopic = []brokerkit.ACL{rule(brokerkit.ResourceTopic, "ord"), rule(brokerkit.ResourceGroup, "g")}
	forTopic[0].Prefixed, forTopic[0].Deny = true, true
	others := []brokerkit.ACL{rule(brokerkit.ResourceTopic, "other"), rule(brokerkit.ResourceGroup, "h")}
	errs, err := s.Broker(1).Controller().AddACLs(s.t.Context(), append(others, forTopic...))
	require.NoError(s.t, errors.Join(append(errs, err)...))
	s.write("orders", 0, 1)
	s.commit("g", "orders", 1)
	return forTopic
}

func (s side) rules() []brokerkit.ACL { return s.Broker(1).Controller().Metadata().ACLs() }

func TestACLsAreCopiedWhereTheyMayBeRead(t *testing.T) {
	var hidden atomic.Bool
	inBubble(t, authorized(brokerkit.OpDescribe, &hidden), authorized("", new(atomic.Bool)), func(t *testing.T, m move) {
		forTopic := m.source.addRules()
		hidden.Store(true)
		require.Equal(t, []string{"no ACL is copied, since this user may not describe the source cluster"}, m.copy().Notes)
		hidden.Store(false)
		m.run(importer.Options{Topics: []string{"orders"}})
		require.ElementsMatch(t, forTopic, m.target.rules())
		require.Equal(t, 4, m.copy().ACLs)
		require.ElementsMatch(t, m.source.rules(), m.target.rules())
	})
}

func TestAFollowerRevokesTheGrantsThatTheSourceRevokes(t *testing.T) {
	inBubble(t, authorized("", new(atomic.Bool)), authorized("", new(atomic.Bool)), func(t *testing.T, m move) {
		denial := m.source.addRules()[0]
		own := brokerkit.ACL{Principal: "User:a", Host: "*", Operation: brokerkit.OpRead, Resource: brokerkit.Resource{Kind: brokerkit.ResourceGroup, Name: "h"}}
		errs, err := m.target.Broker(1).Controller().AddACLs(t.Context(), []brokerkit.ACL{own})
		require.NoError(t, errors.Join(append(errs, err)...))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		began := time.Now()
		_, err = importer.Run(ctx, m.source.client, m.target.client, importer.Options{Follow: true, Progress: func(p importer.Progress) {
			if p.Stage == importer.CaughtUp && len(m.source.rules()) > 0 {
				require.Len(t, m.target.rules(), 4)
				all := kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).Allow().AllowHosts().Deny().DenyHosts().Operations(kadm.OpAny)
				_, err := m.source.admin.DeleteACLs(ctx, all)
				require.NoError(t, err)
			}
			if time.Since(began) > 35*time.Second {
				stop()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
		require.Empty(t, m.source.rules())
		require.ElementsMatch(t, []brokerkit.ACL{denial, own}, m.target.rules())
	})
}

func TestProtectedRecordsAreNotCopiedToAnOpenClusterUnasked(t *testing.T) {
	var hidden atomic.Bool
	inBubble(t, authorized(brokerkit.OpDescribe, &hidden), brokertest.Config{}, func(t *testing.T, m move) {
		m.source.addRules()
		m.source.write("unruled", 0, 1)
		_, err := m.try(importer.Options{})
		require.ErrorIs(t, err, kerr.SecurityDisabled)
		_, err = m.try(importer.Options{Topics: []string{"unruled"}})
		assert.ErrorIs(t, err, kerr.SecurityDisabled, "no rule lets anybody read it")
		hidden.Store(true)
		_, err = m.try(importer.Options{})
		require.ErrorIs(t, err, kerr.SecurityDisabled, "the rules may not be read")
		require.Nil(t, m.target.topic("orders"))
		m.run(importer.Options{SkipACLs: true})
		m.requireSameLogs("orders")
	})
}

func TestImportingNeedsAlterOnTheCluster(t *testing.T) {
	var denied atomic.Bool
	inBubble(t, brokertest.Config{}, authorized(brokerkit.OpAlter, &denied), func(t *testing.T, m move) {
		m.source.write("t", 0, 1)
		m.copy()
		denied.Store(true)
		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, kerr.ClusterAuthorizationFailed)

		_, err = m.target.appendImported(importwire.Append{Run: 1, From: 1, To: 100})
		require.ErrorIs(t, err, kerr.ClusterAuthorizationFailed)
		m.requireSameLogs("t")
	})
}
