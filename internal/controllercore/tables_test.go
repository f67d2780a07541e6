package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/topicname"
)

func (r *rig) createWith(name string, settings ...string) error {
	r.t.Helper()
	err := r.CreateTopics(r.now, "", []TopicSpec{{Name: name, Partitions: 1, ReplicationFactor: 1, Settings: pairs(settings...)}}, false)[0].Err
	r.flush()
	return err
}

func TestTableKeepsItsPartitionsAndItsPolicy(t *testing.T) {
	r := newRig(t, 2)
	r.cfg.Format = TablesFormat
	r.failOver(1)
	require.ErrorIs(t, r.createWith("t", "table.enable=true"), ErrInvalidSetting)
	require.ErrorIs(t, r.createWith("t", "table.enable=true", "cleanup.policy=compact,delete"), ErrInvalidSetting)
	require.ErrorIs(t, r.createWith(topicname.Offsets, "table.enable=true", "cleanup.policy=compact"), ErrInvalidSetting)
	require.NoError(t, r.createWith("t", "table.enable=TRUE", "cleanup.policy=compact"))
	r.failOver(2)

	err := r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: 2}}, false)[0].Err
	require.ErrorIs(t, err, ErrInvalidRequest)
	require.ErrorContains(t, err, "is a table")
	for _, change := range []SettingsChange{
		{Edits: []Edit{{Name: "table.enable", Value: "false"}}},
		{Edits: []Edit{{Op: EditDelete, Name: "table.enable"}}},
		{Edits: []Edit{{Op: EditDelete, Name: "cleanup.policy"}}},
		{Edits: []Edit{{Op: EditAppend, Name: "cleanup.policy", Value: "delete"}}},
		{Edits: []Edit{{Name: "cleanup.policy", Value: "compact"}}, Replace: true},
	} {
		change.Topic = "t"
		require.ErrorIs(t, r.AlterSettings(r.now, []SettingsChange{change}, false)[0], ErrInvalidSetting, change)
	}
	r.byHand(TopicConfigDir+"/t", `{"version":1,"config":{}}`)
	r.byHand(TopicsDir+"/t", `{"version":1,"partitions":{"0":[1],"1":[2]}}`)
	require.Equal(t, pairs("table.enable=TRUE", "cleanup.policy=compact"), r.topics["t"].Settings)
	require.Len(t, r.topics["t"].partitions, 1)

	require.NoError(t, r.AlterSettings(r.now, []SettingsChange{{Topic: "t", Edits: []Edit{{Name: "segment.ms", Value: "1000"}}}}, false)[0])
}

func TestTableNeedsItsFormat(t *testing.T) {
	r := newRig(t, 2)
	r.cfg.Format = TablesFormat - 1
	r.failOver(1)
	err := r.createWith("t", "table.enable=true", "cleanup.policy=compact")
	require.ErrorIs(t, err, ErrNeedsFormat)
	require.ErrorContains(t, err, "brokerkit store format raise")
}
