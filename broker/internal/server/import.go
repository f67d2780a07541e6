package server

import (
	"context"
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/replica"
)

// This file serves the requests of an import, which package importwire describes. An import chooses
// offsets and producer ids, so both need Alter on the cluster.

// importCommand carries out the command in an AlterPartitionReassignments.
func (s *Server) importCommand(ctx context.Context, from caller, field []byte, resp *kmsg.AlterPartitionAssignmentsResponse) error {
	if len(field) > importwire.MaxCommandBytes {
		return refuse(kerr.InvalidRequest, "the command takes %d bytes, and the limit is %d", len(field), importwire.MaxCommandBytes)
	}
	var command importwire.Command
	if err := json.Unmarshal(field, &command); err != nil {
		return refuse(kerr.InvalidRequest, "the command cannot be read: %v", err)
	}
	errs, err := s.Node.AlterImports(ctx, command.Changes)
	if err != nil {
		return err
	}
	reply := importwire.Reply{Outcomes: make([]importwire.Outcome, len(errs))}
	for i, err := range errs {
		reply.Outcomes[i].Code, reply.Outcomes[i].Message = s.errorCodeAndMessage(err)
	}
	if len(command.Changes) == 0 {
		reply.States = map[string]*brokerkit.ImportState{}
		for _, t := range s.Node.Metadata().Topics() {
			if t.Import != nil {
				reply.States[t.Name] = t.Import
			}
		}
	}
	from.memory.Spend(textCost(importwire.PutJSON(&resp.UnknownTags, reply)))
	return nil
}

// appendImported is [Server.appendProduce] for an import's request.
func (s *Server) appendImported(ctx context.Context, from caller, req *kmsg.ProduceRequest) *delayedProduce {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	p := &delayedProduce{response: resp, noResponse: req.Acks == 0, deadline: time.Now().Add(millis(req.TimeoutMillis))}
	denied := s.require(ctx, from, brokerkit.OpAlter, clusterResource)
	for i := range req.Topics {
		t := &req.Topics[i]
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
		for j := range t.Partitions {
			result := &results[j]
			result.Default()
			result.Partition = t.Partitions[j].Partition
			if denied != nil {
				s.failProduce(result, denied)
				continue
			}
			imported, err := s.importPartition(ctx, from, refOf(req, t, result.Partition), &t.Partitions[j])
			if err != nil {
				s.failProduce(result, err)
				continue
			}
			importwire.Put(&result.UnknownTags, importwire.Log{
				Start: imported.Start, LastStable: imported.LastStable, End: imported.End, LastEpoch: int64(imported.LastEpoch),
			})
			p.waits = append(p.waits, produceWait{Pending: imported.Pending, result: result})
		}
	}
	return p
}

func (s *Server) importPartition(ctx context.Context, from caller, ref partitionRef, part *kmsg.ProduceRequestTopicPartition) (replica.Imported, error) {
	partition, _, err := s.partitionFor(ctx, from, brokerkit.OpWrite, ref)
	if err != nil {
		return replica.Imported{}, err
	}
	a, ok := importwire.Get[importwire.Append](&part.UnknownTags)
	if !ok {
		return replica.Imported{}, refuse(kerr.InvalidRequest, "an import's request must say where each partition's batches belong")
	}
	imported, err := partition.Import(replica.ImportRequest{Run: a.Run, From: a.From, Batches: part.Records, To: a.To, Start: a.Start})
	if err == nil {
		s.counters.producedBytes.Add(int64(len(part.Records)))
	}
	return imported, err
}

// refuseWhileImporting returns an error if a topic awaits its cut-over.
func (s *Server) refuseWhileImporting(topic string) error {
	if t, ok := s.Node.Metadata().Topic(topic); ok && t.Import.InProgress() {
		return replica.ErrImporting
	}
	return nil
}
