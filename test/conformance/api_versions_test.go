package conformance

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

func apiVersions(software, version string) *kmsg.ApiVersionsRequest {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = software, version
	return req
}

// withMinimumsOnly keeps what two brokers of different scope have in common.
func withMinimumsOnly(resp *kmsg.ApiVersionsResponse) *kmsg.ApiVersionsResponse {
	resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool {
		_, ok := advertised[kmsg.Key(api.ApiKey)]
		return !ok
	})
	for i := range resp.ApiKeys {
		resp.ApiKeys[i].MaxVersion = 0
	}
	resp.SupportedFeatures, resp.FinalizedFeatures, resp.FinalizedFeaturesEpoch = nil, nil, -1
	return resp
}

func TestApiVersionsStartWhereKafkasDo(t *testing.T) {
	compare(t, kmsg.ApiVersions, func(s *session) {
		resp := call(s, apiVersions("conformance", "1.0"))
		if s.version >= 3 {
			s.differs("Feature flags", slices.ContainsFunc(resp.FinalizedFeatures, isStreamsVersion), true, false)
			s.noteFeature(resp, "eligible.leader.replicas.version")
			s.noteFeature(resp, "kraft.version")
			s.noteFeature(resp, "transaction.version")
			s.noteFeature(resp, "group.version")
			s.noteFeature(resp, "share.version")
		}
		s.record("the ranges", withMinimumsOnly(resp))
		s.record("a software name with a space", withMinimumsOnly(call(s, apiVersions("a b", "1.0"))))
		s.record("an empty software version", withMinimumsOnly(call(s, apiVersions("conformance", ""))))
		s.record("a software name that ends in a dash", withMinimumsOnly(call(s, apiVersions("a-", "1"))))
	})
}

func isStreamsVersion(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
	return f.Name == "streams.version"
}

// noteFeature records a feature by which clients choose their protocol.
func (s *session) noteFeature(resp *kmsg.ApiVersionsResponse, name string) {
	s.note("the features have an epoch", resp.FinalizedFeaturesEpoch >= 0)
	for _, f := range resp.SupportedFeatures {
		if f.Name == name {
			s.note("supported", f)
		}
	}
	for _, f := range resp.FinalizedFeatures {
		if f.Name == name {
			s.note("finalized", f)
		}
	}
}

func TestApiVersionsChecksWhichBrokerIsMeant(t *testing.T) {
	compareFrom(t, kmsg.ApiVersions, 5, func(s *session) {
		cluster := call(s, kmsg.NewPtrMetadataRequest()).ClusterID
		meaning := func(label string, cluster *string, node int32) {
			req := apiVersions("conformance", "1.0")
			req.ClusterID, req.NodeID = cluster, node
			s.record(label, withMinimumsOnly(call(s.fork(), req)))
		}
		meaning("this one", cluster, kafka.NodeID)
		meaning("another node", cluster, kafka.NodeID+1)
		meaning("another cluster", new("another"), kafka.NodeID)
		meaning("no cluster", nil, kafka.NodeID)
		meaning("no node", cluster, -1)
	})
}

// A mix of versions that no release had misleads clients that guess the release.
func TestApiVersionsEndWhereOneReleasesDo(t *testing.T) {
	release := kversion.V4_4_0()
	for api, versions := range advertised {
		want, ok := release.LookupMaxKeyVersion(int16(api))
		assert.True(t, ok, api.Name())
		assert.Equal(t, want, versions.max, api.Name())
	}
}

func TestApiVersionsFromTheFutureIsAnsweredInVersionZero(t *testing.T) {
	compare(t, kmsg.ApiVersions, func(s *session) {
		future := apiVersions("conformance", "1.0")
		future.Version = 99
		_, err := s.connection().Write(wire.Frame(future, 7))
		require.NoError(s.t, err)

		resp, ok := pending[*kmsg.ApiVersionsResponse]{s, 7, kmsg.NewPtrApiVersionsResponse()}.receive()
		require.True(s.t, ok, "%s closed the connection", s.target.name)
		s.record("the refusal", withMinimumsOnly(resp))
		s.note("the retry on that connection", errorName(call(s, apiVersions("conformance", "1.0")).ErrorCode))
	})
}
