package server

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/wiring"
)

func TestOnlyAnUnrestrictedClientHasTheTagsOfItsAcknowledgementsRead(t *testing.T) {
	batch := kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch{AcknowledgeTypes: []int8{wiring.AckRelease}}
	batch.UnknownTags.Set(fetchtag.Cause, []byte("why"))
	batch.UnknownTags.Set(fetchtag.Refund, nil)
	batch.UnknownTags.Set(fetchtag.Late, []byte("other"))
	batch.UnknownTags.Set(fetchtag.Unreceived, nil)
	var partition kmsg.ShareFetchRequestTopicPartition
	partition.AcknowledgementBatches = append(partition.AcknowledgementBatches, batch)
	req := &kmsg.ShareFetchRequest{Topics: []kmsg.ShareFetchRequestTopic{{Partitions: []kmsg.ShareFetchRequestTopicPartition{partition}}}}

	plain := wiring.ShareAck{Types: batch.AcknowledgeTypes}
	assert.Equal(t, []wiring.ShareAck{plain}, fetchedParts(req, false)[0].acks)
	tagged := wiring.ShareAck{Types: batch.AcknowledgeTypes, Cause: "why", Refund: true, Late: true, FormerMember: "other", Unreceived: true}
	assert.Equal(t, []wiring.ShareAck{tagged}, fetchedParts(req, true)[0].acks)
}
