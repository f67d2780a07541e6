package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/latency"
)

// An api is one kind of request, and the versions of it that we serve. The ranges
// are all those of Kafka 4.4, since clients guess a release from them.
type api struct {
	key                    int16
	minVersion, maxVersion int16
	// cancelOnDisconnect is set if the request's context should end when the client hangs
	// up. Other requests take effect even if nobody stays for the answer.
	cancelOnDisconnect bool
	// requestNeeds is needed for the request at all, and each for each thing that it lists.
	requestNeeds, itemNeeds permission
	latency                 *latency.Histogram
	// serve adds the response to out. An error closes the connection.
	serve func(s *Server, ctx context.Context, c *call, out *output) error
}

// handler fills in the response to a request. It arrives with the request's
// version and the schema's defaults.
type handler[Req kmsg.Request, Resp kmsg.Response] func(s *Server, ctx context.Context, from caller, req Req, resp Resp)

// serving returns the table row for h, whose request type gives the API key.
func serving[Req kmsg.Request, Resp kmsg.Response](minVersion, maxVersion int16, h handler[Req, Resp]) api {
	var kind Req
	return api{key: kind.Key(), minVersion: minVersion, maxVersion: maxVersion, serve: func(s *Server, ctx context.Context, c *call, out *output) error {
		req, resp := c.request.(Req), c.request.ResponseKind()
		c.request = nil // so that a handler that waits can let go of it
		h(s, ctx, c.caller, req, resp.(Resp))
		if err := c.memory.Err(); err != nil {
			return fmt.Errorf("%s: %w", apiName(c.api.key), err)
		}
		return out.add(c.correlationID, resp)
	}}
}

// whileConnected marks a request that waits on the client's behalf.
func (a api) whileConnected() api {
	a.cancelOnDisconnect = true
	return a
}

func (a api) needing(n permission) api {
	a.requestNeeds = n
	return a
}

func (a api) eachNeeding(n permission) api {
	a.itemNeeds = n
	return a
}

func kafkaAPIs() []api {
	return slices.Concat(groupAPIs(), []api{
		{key: kmsg.Produce.Int16(), minVersion: 3, maxVersion: 13, serve: (*Server).completeProduce, cancelOnDisconnect: true},
		{key: kmsg.Fetch.Int16(), minVersion: 4, maxVersion: 18, serve: (*Server).fetch, cancelOnDisconnect: true},
		serving(1, 11, (*Server).listOffsets).eachNeeding(onTopic(brokerkit.OpDescribe)),
		serving(0, 13, (*Server).metadata),
		serving(0, 5, (*Server).apiVersions),
		serving(2, 7, (*Server).createTopics).eachNeeding((*Server).mayCreate),
		serving(1, 6, (*Server).deleteTopics).eachNeeding(onTopic(brokerkit.OpDelete)),
		serving(0, 2, (*Server).deleteRecords).eachNeeding(onTopic(brokerkit.OpDelete)),
		serving(0, 5, (*Server).initProducerID).needing((*Server).mayHaveProducerID),
		serving(2, 4, (*Server).offsetForLeaderEpoch).eachNeeding(onTopic(brokerkit.OpDescribe)),
		serving(1, 4, (*Server).describeConfigs).eachNeeding(onSettings(brokerkit.OpDescribeConfigs)),
		serving(0, 2, (*Server).alterConfigs).eachNeeding(onSettings(brokerkit.OpAlterConfigs)),
		serving(1, 5, (*Server).describeLogDirs).needing(onCluster(brokerkit.OpDescribe)),
		serving(0, 3, (*Server).createPartitions).eachNeeding(onTopic(brokerkit.OpAlter)),
		serving(0, 2, (*Server).electLeaders).needing(onCluster(brokerkit.OpAlter)),
		serving(0, 1, (*Server).incrementalAlterConfigs).eachNeeding(onSettings(brokerkit.OpAlterConfigs)),
		serving(0, 1, (*Server).alterReassignments).needing(onCluster(brokerkit.OpAlter)),
		serving(0, 0, (*Server).listReassignments).needing(onCluster(brokerkit.OpDescribe)),
		serving(0, 2, (*Server).describeCluster),
		serving(0, 1, (*Server).saslHandshake),
		serving(0, 2, (*Server).saslAuthenticate),
		serving(1, 3, (*Server).describeACLs),
		serving(1, 3, (*Server).createACLs),
		serving(1, 3, (*Server).deleteACLs),
		serving(0, 0, (*Server).describeSCRAM).needing(onCluster(brokerkit.OpDescribe)),
		serving(0, 0, (*Server).alterSCRAM),
	})
}

func apisByKey() map[int16]api {
	byKey := map[int16]api{}
	for _, a := range slices.Concat(kafkaAPIs(), peerAPIs()) {
		a.latency = new(latency.Histogram)
		byKey[a.key] = a
	}
	return byKey
}

func apiName(key int16) string {
	switch peer.PeerKey(key) {
	case peer.ControllerKey:
		return "PeerControl"
	case peer.ReplicaKey:
		return "PeerFetch"
	}
	return kmsg.NameForKey(key)
}

func (a api) advertised() kmsg.ApiVersionsResponseApiKey {
	k := kmsg.ApiVersionsResponseApiKey{ApiKey: a.key, MinVersion: a.minVersion, MaxVersion: a.maxVersion}
	if a.key == kmsg.Produce.Int16() {
		// As in Kafka. librdkafka before 2.11.1 stops compressing unless it sees version 0.
		k.MinVersion = 0
	}
	return k
}

// isSoftwareName accepts letters and digits, with dots and dashes between them (KIP-511).
func isSoftwareName(s string) bool {
	for i, r := range s {
		inner := (r == '.' || r == '-') && i > 0 && i < len(s)-1
		if !inner && (r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r)) {
			return false
		}
	}
	return s != ""
}

func (s *Server) apiVersions(_ context.Context, _ caller, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if own := s.apis[req.Key()]; req.Version < own.minVersion || req.Version > own.maxVersion {
		// Every client can read version 0, and will ask again within our range.
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
		resp.ApiKeys = append(resp.ApiKeys, own.advertised())
		return
	}
	if req.Version >= 3 && (!isSoftwareName(req.ClientSoftwareName) || !isSoftwareName(req.ClientSoftwareVersion)) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	}
	// A client may say which broker it means to have reached (KIP-1242).
	switch cluster := s.Node.Metadata().ClusterID; {
	case req.Version < 5 || req.ClusterID == nil && req.NodeID == -1:
	case req.ClusterID == nil || req.NodeID == -1:
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	case cluster != "" && *req.ClusterID != cluster || req.NodeID != int32(s.ID):
		resp.ErrorCode = kerr.RebootstrapRequired.Code
		return
	}
	resp.ApiKeys = s.advertised
}

func advertisedAPIs() (keys []kmsg.ApiVersionsResponseApiKey) {
	for _, a := range kafkaAPIs() {
		keys = append(keys, a.advertised())
	}
	slices.SortFunc(keys, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	return keys
}
