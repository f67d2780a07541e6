package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/replica"
)

// The endpoint types of DescribeCluster.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (s *Server) describeCluster(ctx context.Context, from caller, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.MismatchedEndpointType, "controllers have no endpoints of their own; ask for brokers"))
		return
	default:
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.UnsupportedEndpointType, "endpoint type %d is unknown", req.EndpointType))
		return
	}
	md := s.Node.Metadata()
	resp.ClusterID, resp.ControllerID = md.ClusterID, int32(md.Controller)
	for _, b := range md.Brokers {
		if e, ok := from.endpoint(b); ok {
			resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: e.Rack})
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = s.allowedOperations(ctx, from, clusterResource)
	}
}

func (s *Server) describeLogDirs(_ context.Context, from caller, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
	wanted := map[brokerkit.TopicPartition]bool{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			wanted[brokerkit.TopicPartition{Topic: t.Topic, Partition: p}] = true
		}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	dir.Dir = s.Dir
	dir.TotalBytes, dir.UsableBytes = volumeSize(s.Dir)
	if !from.memory.Spend(partitionCost * int64(len(s.Replicas.Partitions()))) {
		return
	}
	for _, p := range s.Replicas.Partitions() {
		if status := p.Status(); status.Err == nil && (req.Topics == nil || wanted[status.TopicPartition]) {
			addLog(&dir, status)
		}
	}
	resp.Dirs = append(resp.Dirs, dir)
}

func addLog(dir *kmsg.DescribeLogDirsResponseDir, status replica.Status) {
	if n := len(dir.Topics); n == 0 || dir.Topics[n-1].Topic != status.Topic {
		dir.Topics = append(dir.Topics, kmsg.DescribeLogDirsResponseDirTopic{Topic: status.Topic})
	}
	topic := &dir.Topics[len(dir.Topics)-1]
	topic.Partitions = append(topic.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{
		Partition: status.Partition, Size: status.Size, OffsetLag: max(0, status.HighWatermark-status.End),
	})
}
