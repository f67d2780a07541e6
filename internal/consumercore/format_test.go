package consumercore

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

const (
	groupHex  = "000167"
	memberHex = groupHex + "00016d"
	topicHex  = "01000000000000000000000000000000"
)

func fromHex(t testing.TB, text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	require.NoError(t, err)
	return b
}

func assignedAt(epoch, number int32) assignedPartition {
	return assignedPartition{Partition{brokerkit.TopicID{1}, number}, epoch}
}

// These records are written out from Kafka's schemas.
var sampleRecords = []struct {
	key, value string
	change     Change
	onlyRead   bool
}{
	{key: "0003" + groupHex, value: "0000 00000005 01 00 08 0000000000000009", change: Change{kind: groupEpochKey, epoch: 5, hash: 9}},
	{key: "0003" + groupHex, value: "0000 00000005 00", change: Change{kind: groupEpochKey, epoch: 5}},
	{key: "0003" + groupHex, value: "0000 00000005 01 07 02 abcd", change: Change{kind: groupEpochKey, epoch: 5}, onlyRead: true},
	{key: "0006" + groupHex, value: "0000 00000005 01 00 08 0000000000000064", change: Change{kind: targetEpochKey, epoch: 5, time: time.UnixMilli(100)}},
	{
		key: "0005" + memberHex, value: "0000 0269 0272 0263 0268 03 0274 0275 0270 000003e8 0261 00",
		change: Change{kind: subscriptionKey, name: "m", subscription: &subscription{
			instanceID: "i", rack: "r", clientID: "c", clientHost: "h", topics: []string{"t", "u"}, topicsBytes: 2 * (nameBytes + 1),
			pattern: "p", rebalanceTimeout: time.Second, assignor: "a",
		}},
	},
	{
		key: "0005" + memberHex, value: "0000 00 00 01 01 01 01 ffffffff 00 01 00 0d 01 0000afc8 02 0270 030102 00 00",
		change: Change{kind: subscriptionKey, name: "m", subscription: &subscription{
			rebalanceTimeout: -time.Millisecond, classic: &classicMetadata{45 * time.Second, []ClassicProtocol{{"p", []byte{1, 2}}}},
		}},
	},
	{key: "0007" + memberHex, value: "0000 01 00", change: Change{kind: targetKey, name: "m", target: []Partition{}}},
	{
		key: "0007" + memberHex, value: "0000 02" + topicHex + "03 00000001 00000002 00 00",
		change: Change{kind: targetKey, name: "m", target: withoutEpochs([]assignedPartition{assignedAt(0, 1), assignedAt(0, 2)})},
	},
	{
		key: "0008" + memberHex,
		value: "0000 00000005 00000004 01" +
			"02" + topicHex + "03 00000001 00000002 01 00 09 03 00000003 00000005" +
			"02" + topicHex + "02 00000007 01 00 05 02 00000002 00",
		change: Change{kind: assignmentKey, name: "m", assignment: &assignment{
			5, 4, unrevoked, []assignedPartition{assignedAt(3, 1), assignedAt(5, 2)}, []assignedPartition{assignedAt(2, 7)},
		}},
	},
	{
		// Unsorted, and from before partitions had epochs.
		key: "0008" + memberHex, value: "0000 00000005 00000004 02 02" + topicHex + "03 00000002 00000001 00 01 00", onlyRead: true,
		change: Change{kind: assignmentKey, name: "m", assignment: &assignment{
			5, 4, unreleased, []assignedPartition{assignedAt(5, 1), assignedAt(5, 2)}, nil,
		}},
	},
	{
		key: "0010" + groupHex + "000170", value: "0000 02 0274 0000000000000009 0000000000000064 00",
		change: Change{kind: patternKey, name: "p", topics: []string{"t"}, hash: 9, time: time.UnixMilli(100)},
	},
}

func TestRecordsHaveKafkasLayout(t *testing.T) {
	for _, rec := range sampleRecords {
		key, value := fromHex(t, rec.key), fromHex(t, rec.value)
		require.True(t, IsKey(key))
		group, c, err := Decode(key, value)
		require.NoError(t, err, rec.value)
		require.Equal(t, "g", group)
		require.Equal(t, rec.change, *c)
		if !rec.onlyRead {
			writtenKey, writtenValue := c.Encode("g")
			require.Equal(t, key, writtenKey)
			require.Equal(t, value, writtenValue)
		}
		for n := range value {
			_, _, err := Decode(key, value[:n])
			require.ErrorContains(t, err, "cut short")
		}
	}
}

func TestADamagedRecordIsRefusedByCause(t *testing.T) {
	for want, rec := range map[string][2]string{
		"key of type 5 is malformed": {"0005" + groupHex, "0000"},
		"key of type 3 is malformed": {"0003" + groupHex + "00", "0000 00000005 00"},
		"it has version 1":           {"0003" + groupHex, "0001 00000005 00"},
		"tagged number has 1 bytes":  {"0003" + groupHex, "0000 00000005 01 00 01 09"},
		"the epochs do not match":    {"0008" + memberHex, "0000 00000005 00000004 00 02" + topicHex + "02 00000001 01 00 01 01 01 00"},
	} {
		_, _, err := Decode(fromHex(t, rec[0]), fromHex(t, rec[1]))
		require.ErrorContains(t, err, want)
	}
}

// FuzzDecode requires that a record is refused, or means the same once it has been written again.
func FuzzDecode(f *testing.F) {
	for _, rec := range sampleRecords {
		f.Add(fromHex(f, rec.key), fromHex(f, rec.value))
	}
	f.Fuzz(func(t *testing.T, key, value []byte) {
		if !IsKey(key) {
			return
		}
		group, c, err := Decode(key, value)
		if err != nil {
			return
		}
		NewGroup().Apply(c)
		_, again, err := Decode(c.Encode(group))
		require.NoError(t, err)
		require.Equal(t, c, again)
	})
}
