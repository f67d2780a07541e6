package server

import (
	"math"
	"reflect"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/testing/requesttest"
)

// countDecoded counts what kmsg made of a request. The elements of its lists are exact.
func countDecoded(v reflect.Value) (listed, tags, text int64) {
	add := func(part reflect.Value) {
		l, g, t := countDecoded(part)
		listed, tags, text = listed+l, tags+g, text+t
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			// Of the requests served, only a Fetch has a string in a tag.
			if v.Type() != reflect.TypeFor[kmsg.FetchRequest]() || v.Type().Field(i).Name != "ClusterID" {
				add(v.Field(i))
			}
		}
	case reflect.Slice:
		for i := 0; i < v.Len() && v.Type().Elem().Size() > 1; i++ {
			listed++
			add(v.Index(i))
		}
	case reflect.Pointer:
		add(v.Elem())
	case reflect.Map:
		tags = int64(v.Len())
	case reflect.String:
		text = int64(v.Len())
	}
	return listed, tags, text
}

var servedByKey = apisByKey()

func layoutOf(req kmsg.Request) schema.Layout { return servedByKey[req.Key()].layout }

func eachServedVersion(do func(key, version int16)) {
	for _, a := range kafkaAPIs {
		for version := a.minVersion; version <= a.maxVersion; version++ {
			do(a.key, version)
		}
	}
}

func TestEachLayoutEndsWhereItsRequestDoes(t *testing.T) {
	eachServedVersion(func(key, version int16) {
		req := requesttest.Filled(key, version, 3, "text")
		body := req.AppendTo(nil)
		_, err := layoutOf(req).EstimateDecodedSize(req, body, math.MaxInt32)
		require.NoError(t, err, "%s %d", kmsg.NameForKey(key), version)
		if len(body) > 0 {
			_, err = layoutOf(req).EstimateDecodedSize(req, body[:len(body)-1], math.MaxInt32)
			require.Error(t, err, "%s %d", kmsg.NameForKey(key), version)
		}
	})
}

// FuzzDecodedSize holds the layouts to kmsg: they pass whatever it decodes, and it never makes
// more than they counted.
func FuzzDecodedSize(f *testing.F) {
	eachServedVersion(func(key, version int16) {
		f.Add(key, version, requesttest.Filled(key, version, 2, "text").AppendTo(nil))
	})
	tagged := &kmsg.FetchRequest{Version: 17, ClusterID: new("cluster")}
	tagged.UnknownTags.Set(9, []byte("unknown"))
	tagged.ReplicaState.UnknownTags.Set(9, []byte("nested"))
	f.Add(tagged.Key(), tagged.Version, tagged.AppendTo(nil))

	f.Fuzz(func(t *testing.T, key, version int16, body []byte) {
		if a, ok := servedByKey[key]; !ok || peer.IsKey(key) || version < a.minVersion || version > a.maxVersion || len(body) > math.MaxInt16 {
			return
		}
		req := kmsg.RequestForKey(key)
		req.SetVersion(version)
		w, refusal := layoutOf(req).EstimateDecodedSize(req, body, math.MaxInt32)
		malformed := req.ReadFrom(body)
		if refusal != nil {
			require.Error(t, malformed, "refused with %v", refusal)
			return
		}
		listed, tags, text := countDecoded(reflect.ValueOf(req))
		require.GreaterOrEqual(t, w.Elements, listed+tags/schema.TagBytesPerElement)
		require.GreaterOrEqual(t, w.Text, text)
		if malformed == nil && !req.IsFlexible() {
			require.Equal(t, listed, w.Elements)
		}
	})
}
