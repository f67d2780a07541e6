package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

// AlterPartitionReassignments, versions 0 to 1.
//
// It starts or cancels moves of partitions between brokers. With a tagged field of our own, it
// carries a command for a restore, a retirement, a rebalance or an import in place of any move (see
// packages restorewire, balancewire and importwire).
//
//   - KIP-455: the request.
//   - KIP-860: a guard against changing the replication factor, from version 1.
var alterPartitionReassignmentsAPI = api{
	key:          kmsg.AlterPartitionAssignments.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("4 1@1- [ s [ 4 ( 4 ) ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpAlter),
	serve:        handle((*Server).alterReassignments),
}

func (s *Server) alterReassignments(ctx context.Context, from caller, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	if command, isImport := importwire.Field(&req.UnknownTags); isImport {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.importCommand(ctx, from, command, resp))
		return
	}
	if restorewire.Size(&req.UnknownTags) > 0 {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.restoreCommand(ctx, req, resp))
		return
	}
	if field := balancewire.Field(&req.UnknownTags); field != nil {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.balanceCommand(ctx, field, &resp.UnknownTags))
		return
	}
	md := s.Node.Metadata()
	var moves adminBatch[controller.Reassignment]
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			move := controller.Reassignment{
				TopicPartition: brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition},
				Replicas:       convertIDs[brokerkit.BrokerID](p.Replicas),
			}
			var refusal error
			if !req.AllowReplicationFactorChange {
				refusal = checkSameFactor(md, move)
			}
			moves.add(move, refusal)
		}
	}

	errs := moves.outcomes(s.Node.Reassign(ctx, moves.items))
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, t := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for i, p := range t.Partitions {
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(errs[i])
			topic.Partitions = append(topic.Partitions, result)
		}
		errs = errs[len(t.Partitions):]
		resp.Topics = append(resp.Topics, topic)
	}
}

// checkSameFactor refuses a move that would change a partition's replication factor.
func checkSameFactor(md *controller.Metadata, move controller.Reassignment) error {
	state, exists := md.Partition(move.TopicPartition)
	factor := len(state.Replicas) - len(state.Removing)
	if !exists || len(move.Replicas) == 0 || len(move.Replicas) == factor {
		return nil
	}
	// Kafka reports an unknown broker before a wrong count.
	for _, id := range move.Replicas {
		if _, live := md.Broker(id); !live && !slices.Contains(state.Replicas, id) {
			return refuse(kerr.InvalidReplicaAssignment, "broker %d is not in the cluster", id)
		}
	}
	return refuse(kerr.InvalidReplicationFactor, "the request does not allow going from %d replicas to %d", factor, len(move.Replicas))
}

// maxRestoreCommand bounds what a command decodes to. It holds about 3,000 topics.
const maxRestoreCommand = 256 << 10

// restoreCommand carries out the command in an AlterPartitionReassignments.
func (s *Server) restoreCommand(ctx context.Context, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) error {
	if size := restorewire.Size(&req.UnknownTags); size > maxRestoreCommand {
		return refuse(kerr.InvalidRequest, "the command takes %d bytes, and the limit is %d", size, maxRestoreCommand)
	}
	command, _, err := restorewire.Get[restorewire.Command](&req.UnknownTags)
	if err != nil {
		return refuse(kerr.InvalidRequest, "the command cannot be read: %v", err)
	}
	results, err := s.Node.AdoptTopics(ctx, command.Adopt)
	if err == nil && command.Confirm {
		err = s.Node.ConfirmRestore(ctx)
	}
	if err != nil {
		return err
	}
	restorewire.Put(&resp.UnknownTags, s.describeAdopted(results))
	return nil
}

func (s *Server) describeAdopted(results []controller.TopicResult) []restorewire.Adopted {
	adopted := make([]restorewire.Adopted, len(results))
	for i, r := range results {
		adopted[i] = restorewire.Adopted{Name: r.Name, ID: r.ID, Partitions: r.Partitions, ReplicationFactor: r.ReplicationFactor}
		adopted[i].ErrorCode, adopted[i].ErrorMessage = s.errorCodeAndMessage(r.Err)
	}
	return adopted
}
