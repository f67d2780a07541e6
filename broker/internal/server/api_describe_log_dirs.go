package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/healthwire"
	"github.com/brokerkit/brokerkit/replica"
)

// DescribeLogDirs, versions 1 to 5.
//
// It returns the sizes of the logs in this broker's one data directory. With a tagged field of our
// own, it also reports the broker's health (see package healthwire).
//
//   - KIP-113: the request.
//   - KIP-827: the size and free space of the volume, from version 4.
var describeLogDirsAPI = api{
	key:          kmsg.DescribeLogDirs.Int16(),
	minVersion:   1,
	maxVersion:   5,
	layout:       schema.ParseLayout("[ s ( 4 ) ]"),
	requestNeeds: onCluster(brokerkit.OpDescribe),
	neverWaits:   true,
	serve:        handle((*Server).describeLogDirs),
}

func (s *Server) describeLogDirs(ctx context.Context, from caller, req *kmsg.DescribeLogDirsRequest, resp *kmsg.DescribeLogDirsResponse) {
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
	if healthwire.IsAsked(req) {
		from.memory.Spend(textCost(healthwire.Put(resp, s.healthReport(ctx))))
	}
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
