package server

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// An api is one kind of request, and the versions of it that we serve. The ranges
// are all those of Kafka 4.2, since clients guess a release from them.
type api struct {
	key      int16
	min, max int16
	// abandoned is set if the request's context should end when the client hangs
	// up. Other requests take effect even if nobody stays for the answer.
	abandoned bool
	// serve adds the response to out. An error closes the connection.
	serve func(s *Server, ctx context.Context, c *call, out *output) error
}

// handler fills in the response to a request. It arrives with the request's
// version and the schema's defaults.
type handler[Req kmsg.Request, Resp kmsg.Response] func(s *Server, ctx context.Context, from caller, req Req, resp Resp)

// serving returns the table row for h, whose request type gives the API key.
func serving[Req kmsg.Request, Resp kmsg.Response](minVersion, maxVersion int16, h handler[Req, Resp]) api {
	var kind Req
	return api{key: kind.Key(), min: minVersion, max: maxVersion, serve: func(s *Server, ctx context.Context, c *call, out *output) error {
		resp := c.request.ResponseKind()
		h(s, ctx, c.caller, c.request.(Req), resp.(Resp))
		return out.add(c.correlationID, resp)
	}}
}

// whileConnected marks a request that waits on the client's behalf.
func (a api) whileConnected() api {
	a.abandoned = true
	return a
}

func kafkaAPIs() []api {
	return slices.Concat(groupAPIs(), []api{
		{key: kmsg.Produce.Int16(), min: 3, max: 13, serve: (*Server).acknowledge, abandoned: true},
		{key: kmsg.Fetch.Int16(), min: 4, max: 18, serve: (*Server).fetch, abandoned: true},
		serving(1, 11, (*Server).listOffsets),
		serving(0, 13, (*Server).metadata),
		serving(0, 4, (*Server).apiVersions),
		serving(2, 7, (*Server).createTopics),
		serving(1, 6, (*Server).deleteTopics),
		serving(0, 2, (*Server).deleteRecords),
		serving(0, 5, (*Server).initProducerID),
		serving(2, 4, (*Server).offsetForLeaderEpoch),
		serving(1, 4, (*Server).describeConfigs),
		serving(0, 2, (*Server).alterConfigs),
		serving(1, 4, (*Server).describeLogDirs),
		serving(0, 3, (*Server).createPartitions),
		serving(0, 2, (*Server).electLeaders),
		serving(0, 1, (*Server).incrementalAlterConfigs),
		serving(0, 1, (*Server).alterReassignments),
		serving(0, 0, (*Server).listReassignments),
		serving(0, 2, (*Server).describeCluster),
	})
}

func apisByKey() map[int16]api {
	byKey := map[int16]api{}
	for _, a := range slices.Concat(kafkaAPIs(), peerAPIs()) {
		byKey[a.key] = a
	}
	return byKey
}

func (a api) advertised() kmsg.ApiVersionsResponseApiKey {
	k := kmsg.ApiVersionsResponseApiKey{ApiKey: a.key, MinVersion: a.min, MaxVersion: a.max}
	if a.key == kmsg.Produce.Int16() {
		// As in Kafka. librdkafka before 2.11.1 stops compressing unless it sees version 0.
		k.MinVersion = 0
	}
	return k
}

var softwareName = regexp.MustCompile(`^[a-zA-Z0-9](?:[a-zA-Z0-9\-.]*[a-zA-Z0-9])?$`)

func (s *Server) apiVersions(_ context.Context, _ caller, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if own := s.apis[req.Key()]; req.Version < own.min || req.Version > own.max {
		// Every client can read version 0, and will ask again within our range.
		resp.Version, resp.ErrorCode = 0, kerr.UnsupportedVersion.Code
		resp.ApiKeys = append(resp.ApiKeys, own.advertised())
		return
	}
	if req.Version >= 3 && (!softwareName.MatchString(req.ClientSoftwareName) || !softwareName.MatchString(req.ClientSoftwareVersion)) {
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	}
	for _, a := range s.apis {
		if !isPeerKey(a.key) {
			resp.ApiKeys = append(resp.ApiKeys, a.advertised())
		}
	}
	slices.SortFunc(resp.ApiKeys, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
}
