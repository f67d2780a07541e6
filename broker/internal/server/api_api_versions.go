package server

import (
	"context"
	"unicode"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// ApiVersions, versions 0 to 5.
//
// It lists the APIs and versions that the broker serves. It alone is answered at a version that is
// not served.
//
//   - KIP-35: the request.
//   - KIP-511: the name and version of the client's software, from version 3.
//   - KIP-584: the levels of features, by which clients choose a protocol, from version 3.
//   - KIP-1242: the cluster and broker that the client means to reach, from version 5.
var apiVersionsAPI = api{
	key:        kmsg.ApiVersions.Int16(),
	minVersion: 0,
	maxVersion: 5,
	layout:     schema.ParseLayout("s@3- s@3- s@5- 4@5-"),
	access:     openToAll,
	neverWaits: true,
	serve:      handle((*Server).apiVersions),
}

func (s *Server) apiVersions(_ context.Context, _ caller, req *kmsg.ApiVersionsRequest, resp *kmsg.ApiVersionsResponse) {
	if own := s.apis[req.Key()]; !own.supports(req.Version) {
		// Every client can read version 0, and will ask again within our range.
		resp.Version = 0
		resp.ErrorCode = kerr.UnsupportedVersion.Code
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
	s.listFeatures(resp)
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
