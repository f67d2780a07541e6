package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

// maxRestoreCommand bounds what a command decodes to. It holds about 3,000 topics.
const maxRestoreCommand = 256 << 10

// restoreStatus answers a ListPartitionReassignments that asks for the status of a restore.
func (s *Server) restoreStatus(ctx context.Context, from caller, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	status, err := s.Node.RestoreStatus(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
		return
	}
	from.memory.Spend(textCost(restorewire.Put(&resp.UnknownTags, status)))
}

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
