package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/latency"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// kafkaAPIs lists the APIs of Kafka that the server answers, in the order of their keys.
//
// The ranges of versions are all those of Kafka 4.4, since clients guess a release from them.
var kafkaAPIs = []*api{
	&produceAPI,
	&fetchAPI,
	&listOffsetsAPI,
	&metadataAPI,
	&offsetCommitAPI,
	&offsetFetchAPI,
	&findCoordinatorAPI,
	&joinGroupAPI,
	&heartbeatAPI,
	&leaveGroupAPI,
	&syncGroupAPI,
	&describeGroupsAPI,
	&listGroupsAPI,
	&saslHandshakeAPI,
	&apiVersionsAPI,
	&createTopicsAPI,
	&deleteTopicsAPI,
	&deleteRecordsAPI,
	&initProducerIDAPI,
	&offsetForLeaderEpochAPI,
	&addPartitionsToTxnAPI,
	&addOffsetsToTxnAPI,
	&endTxnAPI,
	&writeTxnMarkersAPI,
	&txnOffsetCommitAPI,
	&describeACLsAPI,
	&createACLsAPI,
	&deleteACLsAPI,
	&describeConfigsAPI,
	&alterConfigsAPI,
	&alterReplicaLogDirsAPI,
	&describeLogDirsAPI,
	&saslAuthenticateAPI,
	&createPartitionsAPI,
	&deleteGroupsAPI,
	&electLeadersAPI,
	&incrementalAlterConfigsAPI,
	&alterPartitionReassignmentsAPI,
	&listPartitionReassignmentsAPI,
	&offsetDeleteAPI,
	&describeClientQuotasAPI,
	&alterClientQuotasAPI,
	&describeUserSCRAMCredentialsAPI,
	&alterUserSCRAMCredentialsAPI,
	&describeQuorumAPI,
	&updateFeaturesAPI,
	&describeClusterAPI,
	&describeProducersAPI,
	&unregisterBrokerAPI,
	&describeTransactionsAPI,
	&listTransactionsAPI,
	&consumerGroupHeartbeatAPI,
	&consumerGroupDescribeAPI,
	&shareGroupHeartbeatAPI,
	&shareGroupDescribeAPI,
	&listConfigResourcesAPI,
	&describeTopicPartitionsAPI,
	&shareFetchAPI,
	&shareAcknowledgeAPI,
	&removeRaftVoterAPI,
	&initializeShareGroupStateAPI,
	&readShareGroupStateAPI,
	&writeShareGroupStateAPI,
	&deleteShareGroupStateAPI,
	&readShareGroupStateSummaryAPI,
	&describeShareGroupOffsetsAPI,
	&alterShareGroupOffsetsAPI,
	&deleteShareGroupOffsetsAPI,
}

// peerAPIs lists the requests between brokers, which are not advertised.
var peerAPIs = []*api{&peerControlAPI, &peerFetchAPI, &peerTransactionsAPI, &peerSharesAPI, &peerTablesAPI}

// An api describes one kind of request. Each is declared at the top of its own api_*.go file.
//
// To add an API, write such a file and add its descriptor to [kafkaAPIs]. ApiVersions, the memory
// limits, authorization and the latency metrics all work from the descriptor.
type api struct {
	key                    int16
	minVersion, maxVersion int16
	// advertiseVersionZero has ApiVersions list the versions from 0, whatever minVersion is.
	advertiseVersionZero bool

	// layout is how the request lies on the wire. By it the request is held to
	// request.max.elements and request.max.memory.bytes before it is decoded.
	layout schema.Layout
	// items is where the request lists the things that can be refused one by one, if it does.
	items schema.Shape

	// requestNeeds is checked once for the whole request, and itemNeeds for each item. The handler
	// sees only what they allow. itemNeeds requires items. An API with neither says why in access.
	requestNeeds, itemNeeds permission
	access                  access

	// cancelOnDisconnect is for a request that waits on its client's behalf: its context ends when
	// the client hangs up. Other requests take effect even if nobody stays for the answer.
	cancelOnDisconnect bool
	// waitsBriefly, which may be nil, picks out the calls of such an API that cannot wait for long.
	// See [call.canServeInline].
	waitsBriefly func(*call) bool
	// neverWaits is for a handler that only computes, so that all its time counts towards
	// request_percentage. Others start that clock themselves, if they do much: see [usage.startWork].
	neverWaits bool

	// serve answers the request. Most APIs make it with [handle].
	serve serveFunc

	// A request between brokers has these in place of kmsg's name and a layout. payloadCost returns
	// the memory that its payload takes once it is decoded.
	peerName    string
	payloadCost func(payload []byte) int64
}

// access says who decides whether a client may use an API. The server does not act on it. A test
// checks it against the permissions, so that no API is left open by oversight.
type access int8

const (
	// checkedByDescriptor leaves it to requestNeeds and itemNeeds.
	checkedByDescriptor access = iota
	// checkedByHandler is for a handler that asks the authorizer itself.
	checkedByHandler
	// openToAll is for an API that any client may use.
	openToAll
	// peersOnly is for the requests between brokers, which [conn.authorizePeer] checks.
	peersOnly
)

// A servedAPI is an API with one server's measurements of it.
type servedAPI struct {
	*api
	latency *latency.Histogram
}

// A serveFunc adds the response for a call to out. An error closes the connection.
type serveFunc func(s *Server, ctx context.Context, c *call, out *output) error

// A handler fills in the response to a request. The response arrives with the request's version
// and kmsg's defaults.
type handler[Req kmsg.Request, Resp kmsg.Response] func(s *Server, ctx context.Context, from caller, req Req, resp Resp)

// handle returns a serveFunc that calls h, and encodes its response with kmsg.
func handle[Req kmsg.Request, Resp kmsg.Response](h handler[Req, Resp]) serveFunc {
	return func(s *Server, ctx context.Context, c *call, out *output) error {
		req, resp := c.request.(Req), c.request.ResponseKind()
		c.request = nil // so that it can be collected while the handler waits
		h(s, ctx, c.caller, req, resp.(Resp))
		if err := c.memory.Err(); err != nil {
			return fmt.Errorf("%s: %w", c.api.name(), err)
		}
		return out.add(c.correlationID, resp)
	}
}

func apisByKey() map[int16]servedAPI {
	byKey := map[int16]servedAPI{}
	for _, a := range slices.Concat(kafkaAPIs, peerAPIs) {
		byKey[a.key] = servedAPI{api: a, latency: new(latency.Histogram)}
	}
	return byKey
}

// name returns what errors and metrics call the API.
func (a *api) name() string {
	if a.peerName != "" {
		return a.peerName
	}
	return kmsg.NameForKey(a.key)
}

func (a *api) supports(version int16) bool { return a.minVersion <= version && version <= a.maxVersion }

// advertised returns the API's entry in an ApiVersions response.
func (a *api) advertised() kmsg.ApiVersionsResponseApiKey {
	k := kmsg.ApiVersionsResponseApiKey{ApiKey: a.key, MinVersion: a.minVersion, MaxVersion: a.maxVersion}
	if a.advertiseVersionZero {
		k.MinVersion = 0
	}
	return k
}

func advertisedAPIs() []kmsg.ApiVersionsResponseApiKey {
	keys := slicex.Map(kafkaAPIs, (*api).advertised)
	slices.SortFunc(keys, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	return keys
}
