package server

import (
	"context"
	"log/slog"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// UpdateFeatures, versions 0 to 2.
//
// The levels of features follow from the cluster's format and a setting. So a request for the present
// levels succeeds, and any other is refused with the way to get it, if there is one.
//
//   - KIP-584: the request.
//   - KIP-778: dry runs, from version 1.
//   - KIP-1022: one result for the whole request, from version 2.
var updateFeaturesAPI = api{
	key:          kmsg.UpdateFeatures.Int16(),
	minVersion:   0,
	maxVersion:   2,
	layout:       schema.ParseLayout("4 [ s 2 1 ] 1@1-"),
	requestNeeds: onCluster(brokerkit.OpAlter),
	serve:        handle((*Server).updateFeatures),
}

const noStreamsVersion = "streams.version stays at 0, since streams groups are not served; every other feature already has the level asked for"

func (s *Server) updateFeatures(_ context.Context, _ caller, req *kmsg.UpdateFeaturesRequest, resp *kmsg.UpdateFeaturesResponse) {
	features := s.features()
	// kafka-features asks for a whole release by naming each of that release's features.
	isWholeRelease := slices.ContainsFunc(req.FeatureUpdates, func(u kmsg.UpdateFeaturesRequestFeatureUpdate) bool { return u.Feature == metadataVersion })
	lacksStreams := false
	for _, update := range req.FeatureUpdates {
		if isWholeRelease && update.Feature == streamsVersion && update.MaxVersionLevel == 1 {
			lacksStreams = true
		} else if err := checkFeatureLevel(features, update.Feature, update.MaxVersionLevel); err != nil {
			resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
			return
		}
	}
	// Clients show a message only with an error, and there is one result for all features. A dry run
	// sets nothing, and scripts use it to check a cluster, so it passes.
	if lacksStreams && !req.ValidateOnly {
		resp.ErrorCode, resp.ErrorMessage = kerr.InvalidUpdateVersion.Code, new(noStreamsVersion)
		return
	}
	if lacksStreams {
		resp.ErrorMessage = new(noStreamsVersion)
		s.burstLogger.Log(slog.LevelWarn, noStreamsVersion, "")
	}
	for _, update := range req.FeatureUpdates {
		resp.Results = append(resp.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
}

func checkFeatureLevel(features []feature, name string, level int16) error {
	i := slices.IndexFunc(features, func(f feature) bool { return f.name == name })
	if i < 0 {
		if level == 0 {
			return nil
		}
		return refuse(kerr.InvalidUpdateVersion, "feature %q is not served", name)
	}
	switch f := features[i]; {
	case level < f.lowest || level > f.highest:
		return refuse(kerr.InvalidUpdateVersion, "%s has levels %d to %d, and not %d", name, f.lowest, f.highest, level)
	case f.unavailable != nil && level != 0:
		return refuse(kerr.InvalidUpdateVersion, "%v", f.unavailable)
	case f.unavailable != nil || level == f.level:
		return nil
	case name == transactionVersion:
		return refuse(kerr.InvalidUpdateVersion, "%s is %d: to change it, restart each broker with the setting of that name", name, f.level)
	default:
		return refuse(kerr.InvalidUpdateVersion, "%s is %d, and cannot be lowered", name, f.level)
	}
}
