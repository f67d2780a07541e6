package wiring

import (
	"cmp"
	"maps"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// ClusterSettings returns the broker settings with which a cluster survives the loss of any one
// broker, with overrides applied on top. Topics get three replicas, the internal ones too, of which
// two must be in sync. Without these settings the parts use Kafka's defaults, which keep one copy.
func ClusterSettings(overrides map[string]string) map[string]string {
	all := map[string]string{
		"default.replication.factor":       "3",
		"offsets.topic.replication.factor": "3",
		"min.insync.replicas":              "2",
	}
	maps.Copy(all, overrides)
	return all
}

func coordinatorOptions(b settings.Broker) coordinator.Options {
	return coordinator.Options{
		InitialDelay: b.GroupInitialDelay,
		// In the settings zero is a limit, and in the options it selects the default.
		MinSessionTimeout:      max(b.GroupMinSessionTimeout, time.Millisecond),
		MaxMetadataBytes:       cmp.Or(b.OffsetMetadataMaxBytes, -1),
		MaxSessionTimeout:      b.GroupMaxSessionTimeout,
		MaxGroupSize:           b.GroupMaxSize,
		MaxRebalanceTimeout:    b.GroupMaxRebalanceTimeout,
		MaxGroups:              b.GroupMaxCount,
		MaxMembers:             b.GroupMaxTotalMembers,
		MaxOffsets:             b.OffsetsMaxCount,
		MaxBytes:               b.GroupMaxTotalBytes,
		Retention:              b.OffsetsRetention,
		RetentionCheckInterval: b.OffsetsCheckInterval,
		CommitTimeout:          b.OffsetsCommitTimeout,
	}
}

// TopicSpec describes [OffsetsTopic] as Kafka would create it, under the settings
// that begin with offsets.topic.
func (g *Groups) TopicSpec() controller.TopicSpec {
	return internalTopicSpec(OffsetsTopic, g.settings)
}
