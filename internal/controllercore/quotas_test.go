package controllercore

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

type (
	entity    = brokerkit.QuotaEntity
	allQuotas = map[entity]brokerkit.Quotas
)

const kilobyteDoc = `{"version":1,"config":{"producer_byte_rate":"1024"}}`

var kilobyte = brokerkit.Quotas{brokerkit.ProducerByteRate: 1024}

func (r *rig) setQuotas(e entity, quotas brokerkit.Quotas) error {
	r.t.Helper()
	change := QuotaChange{Entity: e, Set: quotas}
	if quotas == nil {
		change.Remove = sortedKeys(r.quotas[e])
	}
	err := r.AlterQuotas([]QuotaChange{change}, false)[0]
	r.flush()
	return err
}

func TestQuotasAreStoredUnderKafkasKeys(t *testing.T) {
	r := newGroupSettingsRig(t)
	keys := map[entity]string{
		{User: "CN=ann, O=a/b"}:                         "/config/users/CN%3Dann%2C%20O%3Da%2Fb",
		{User: brokerkit.QuotaDefault}:                  "/config/users/<default>",
		{User: "bob", ClientID: brokerkit.QuotaDefault}: "/config/users/bob/clients/<default>",
		{ClientID: ".."}:                                "/config/clients/%2E%2E",
		{ClientID: strings.Repeat("/", 1024)}:           "",
	}
	want := allQuotas{{IP: "::1"}: {brokerkit.ConnectionCreationRate: 5}}
	require.NoError(t, r.setQuotas(entity{IP: "::1"}, want[entity{IP: "::1"}]))
	require.Contains(t, r.store, "/config/ips/%3A%3A1")
	for e, key := range keys {
		require.NoError(t, r.setQuotas(e, kilobyte))
		want[e] = kilobyte
		if key != "" {
			require.Equal(t, kilobyteDoc, string(r.store[key]))
		}
	}
	require.Equal(t, want, r.stream.Image().Quotas)
	require.Contains(t, CopiedKeys(r.store), "/config/users/bob/clients/<default>")
	r.failOver(2)
	require.Equal(t, want, r.stream.Image().Quotas)

	require.NoError(t, r.setQuotas(entity{User: "bob"}, kilobyte))
	require.NoError(t, r.setQuotas(entity{User: "bob"}, nil))
	require.Contains(t, r.store, "/config/users/bob/clients/<default>", "a user's key stays for those below it")
	for e := range want {
		require.NoError(t, r.setQuotas(e, nil))
	}
	require.Empty(t, r.stream.Image().Quotas)
	for key := range r.store {
		require.NotRegexp(t, "^/(config/(users|clients|ips)|state/quotas)/", key)
	}
	require.NotContains(t, r.logged.String(), "refused")
}

func TestQuotasAreWrittenByHand(t *testing.T) {
	const key = "/config/users/a%20b"
	r := newGroupSettingsRig(t)
	r.byHand(key, kilobyteDoc)
	require.Equal(t, allQuotas{{User: "a b"}: kilobyte}, r.stream.Image().Quotas)

	image := r.stream.Image()
	r.byHand(key, `{"version":1,"config":{"producer_byte_rate":"NaN"}}`)
	require.Contains(t, r.logged.String(), "must be a number above 0")
	require.Equal(t, kilobyteDoc, string(r.store[key]), "it is put back")
	r.byHand("/config/ips/localhost", `{"version":1,"config":{"connection_creation_rate":"1"}}`)
	require.Contains(t, r.logged.String(), "host names are not resolved")
	require.Same(t, image, r.stream.Image())

	r.byHand(key, `{"version":1,"config":{}}`)
	require.NotContains(t, r.store, key)
	r.failOver(2)
	require.Empty(t, r.stream.Image().Quotas)
}

func TestQuotasHaveLimits(t *testing.T) {
	r := newGroupSettingsRig(t)
	require.ErrorIs(t, r.setQuotas(entity{User: "\xff"}, kilobyte), ErrInvalidRequest)
	require.ErrorIs(t, r.setQuotas(entity{User: strings.Repeat("u", maxQuotaNameBytes+1)}, kilobyte), ErrInvalidRequest)
	require.ErrorIs(t, r.setQuotas(entity{User: "u"}, brokerkit.Quotas{brokerkit.RequestPercentage: math.Inf(1)}), ErrInvalidRequest)
	for i := range MaxQuotaEntities {
		r.putQuotas(entity{User: fmt.Sprint(i)}, kilobyte)
	}
	errs := r.AlterQuotas([]QuotaChange{
		{Entity: entity{User: "new"}, Set: kilobyte},
		{Entity: entity{User: "0"}, Remove: []brokerkit.QuotaKind{brokerkit.ProducerByteRate}},
		{Entity: entity{User: "new"}, Set: kilobyte},
	}, false)
	require.ErrorIs(t, errs[0], ErrLimit)
	require.Equal(t, []error{nil, nil}, errs[1:])
}

func TestFormatOneStoresNoQuotasOrNewLimits(t *testing.T) {
	r := newRig(t, 1)
	r.cfg.Format = 1
	r.failOver(1)
	require.ErrorContains(t, r.setQuotas(entity{User: "u"}, kilobyte), "brokerkit store format raise STORE 2")
	r.byHand("/config/users/u", kilobyteDoc)
	require.Empty(t, r.childrenOf(quotasStateDir))
	change := SettingsChange{ForBroker: true, Broker: 1, Edits: []Edit{{Name: "max.connections", Value: "5"}}}
	require.ErrorIs(t, r.AlterSettings(r.now, []SettingsChange{change}, false)[0], ErrNeedsFormat)
}
