package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
)

// CreatePartitions, versions 0 to 3.
//
// It has the controller add partitions to topics.
//
//   - KIP-195: the request.
//   - KIP-599: a quota on topic changes, with its own error from version 3.
var createPartitionsAPI = api{
	key:        kmsg.CreatePartitions.Int16(),
	minVersion: 0,
	maxVersion: 3,
	layout:     schema.ParseLayout("[ s 4 [ ( 4 ) ] ] 5"),
	items:      schema.Structs("Topics"),
	itemNeeds:  onTopic(brokerkit.OpAlter),
	serve:      handle((*Server).createPartitions),
}

func (s *Server) createPartitions(ctx context.Context, from caller, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	var specs adminBatch[controller.PartitionsSpec]
	charges := mutationsOf(from, req.Version >= 3, req.ValidateOnly)
	for _, t := range req.Topics {
		spec := controller.PartitionsSpec{Topic: t.Topic, Count: t.Count}
		if t.Assignment != nil {
			spec.Assignment = make([][]brokerkit.BrokerID, len(t.Assignment))
		}
		for i, a := range t.Assignment {
			spec.Assignment[i] = convertIDs[brokerkit.BrokerID](a.Replicas)
		}
		specs.add(spec, charges.admit(ctx, s.partitionsAdded(spec)))
	}
	results := specs.topicOutcomes(s.Node.CreatePartitions(ctx, specs.items, controller.AdminOptions{ValidateOnly: req.ValidateOnly}))
	charges.settle(results)
	answered := map[string]bool{}
	for i, r := range results {
		if t := (kmsg.CreatePartitionsResponseTopic{Topic: req.Topics[i].Topic}); !answered[t.Topic] {
			answered[t.Topic] = true
			t.ErrorCode, t.ErrorMessage = s.errorCodeAndMessage(r.Err)
			resp.Topics = append(resp.Topics, t)
		}
	}
}
