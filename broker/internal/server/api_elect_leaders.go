package server

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
)

// ElectLeaders, versions 0 to 2.
//
// It has the controller elect leaders for some partitions, or for all.
//
//   - KIP-183: the election of preferred leaders.
//   - KIP-460: unclean elections, from version 1.
var electLeadersAPI = api{
	key:          kmsg.ElectLeaders.Int16(),
	minVersion:   0,
	maxVersion:   2,
	layout:       schema.ParseLayout("1@1- [ s ( 4 ) ] 4"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpAlter),
	serve:        handle((*Server).electLeaders),
}

func (s *Server) electLeaders(ctx context.Context, from caller, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	if req.Topics != nil && len(req.Topics) == 0 {
		return
	}
	if !from.memory.Spend(metadataCost(s.Node.Metadata(), req.Topics == nil, nil, nil)) {
		return
	}
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	var partitions []brokerkit.TopicPartition // nil asks for all
	if req.Topics != nil {
		partitions = []brokerkit.TopicPartition{}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: t.Topic, Partition: p})
		}
	}
	results, err := s.Node.ElectLeaders(ctx, controller.Election(req.ElectionType), partitions)
	if err != nil {
		resp.ErrorCode = s.errorCode(err)
		for _, tp := range partitions {
			results = append(results, controller.ElectionResult{TopicPartition: tp, Err: err})
		}
	}

	// A topic is listed even if none of its partitions is.
	byTopic := map[string][]kmsg.ElectLeadersResponseTopicPartition{}
	for _, t := range req.Topics {
		byTopic[t.Topic] = nil
	}
	if req.Topics == nil && err == nil {
		for _, t := range s.Node.Metadata().Topics() {
			byTopic[t.Name] = nil
		}
	}
	for _, r := range results {
		result := kmsg.ElectLeadersResponseTopicPartition{Partition: r.Partition}
		result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(r.Err)
		byTopic[r.Topic] = append(byTopic[r.Topic], result)
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: name, Partitions: byTopic[name]})
	}
}
