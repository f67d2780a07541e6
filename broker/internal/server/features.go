package server

import "github.com/twmb/franz-go/pkg/kmsg"

// A feature is one by whose level clients choose a protocol (KIP-584).
type feature struct {
	name  string
	level int16
	// lowest and highest are the levels that it can have.
	lowest, highest int16
	// unavailable is why the cluster's format does not allow it, or nil.
	unavailable error
}

const (
	metadataVersion    = "metadata.version"
	streamsVersion     = "streams.version"
	transactionVersion = "transaction.version"

	// kafkaMetadataVersion is 4.4-IV2, that of the release whose protocol is served.
	kafkaMetadataVersion = 33
)

func (s *Server) features() []feature {
	return []feature{
		{name: "eligible.leader.replicas.version", level: 1, highest: 1},
		{name: "group.version", level: 1, highest: 1, unavailable: s.Groups.CheckConsumerFormat()},
		// Level 1 means that the voters can be changed.
		{name: "kraft.version", level: 1, highest: 1},
		{name: metadataVersion, level: kafkaMetadataVersion, lowest: kafkaMetadataVersion, highest: kafkaMetadataVersion},
		// Level 2 has dead-letter topics.
		{name: "share.version", level: 2, highest: 2, unavailable: s.Shares.CheckFormat()},
		// Level 2 tells a producer to use the protocol of KIP-890.
		{name: transactionVersion, level: s.transactionVersion, highest: 2, unavailable: s.Transactions.CheckFormat()},
	}
}

func (s *Server) listFeatures(resp *kmsg.ApiVersionsResponse) {
	// Clients keep the levels that have the highest epoch. Ours change when the format is raised.
	resp.FinalizedFeaturesEpoch = int64(s.Node.Metadata().Format)
	for _, f := range s.features() {
		// Before version 4, clients cannot read a range that starts at 0, and Kafka leaves it out.
		if resp.Version >= 4 || f.lowest > 0 {
			resp.SupportedFeatures = append(resp.SupportedFeatures, kmsg.ApiVersionsResponseSupportedFeature{Name: f.name, MinVersion: f.lowest, MaxVersion: f.highest})
		}
		if f.unavailable == nil {
			resp.FinalizedFeatures = append(resp.FinalizedFeatures, kmsg.ApiVersionsResponseFinalizedFeature{
				Name: f.name, MinVersionLevel: f.level, MaxVersionLevel: f.level,
			})
		}
	}
}
