package coordinatorcore

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// The bytes here are spelled out from Kafka's schemas, a field to a word.
const (
	offsetKeyHex = "0001 000167 000174 00000002"
	groupKeyHex  = "0002 000167"
	topicIDHex   = "07000000000000000000000000000000"
)

func hexRecord(t testing.TB, key, value string) record.Record {
	var rec record.Record
	var err error
	rec.Key, err = hex.DecodeString(strings.ReplaceAll(key, " ", ""))
	require.NoError(t, err)
	rec.Value, err = hex.DecodeString(strings.ReplaceAll(value, " ", ""))
	require.NoError(t, err)
	return rec
}

func requireFormat(t *testing.T, rec record.Record, want change, written bool) {
	t.Helper()
	group, got, err := decode(rec)
	require.NoError(t, err)
	require.Equal(t, "g", group)
	require.Equal(t, want, got)
	if written {
		require.Equal(t, rec, want.encode("g"))
	}
}

func TestEveryVersionOfAnOffsetIsRead(t *testing.T) {
	for _, c := range []struct {
		value   string
		extra   Offset
		written bool
	}{
		{"0000 0000000000000005 00016d 0000000000000064", Offset{LeaderEpoch: -1}, false},
		{"0001 0000000000000005 00016d 0000000000000064 ffffffffffffffff", Offset{LeaderEpoch: -1}, false},
		{"0001 0000000000000005 00016d 0000000000000064 00000000000000c8", Offset{LeaderEpoch: -1, Expires: time.UnixMilli(200)}, true},
		{"0002 0000000000000005 00016d 0000000000000064", Offset{LeaderEpoch: -1}, false},
		{"0003 0000000000000005 00000003 00016d 0000000000000064", Offset{LeaderEpoch: 3}, false},
		{"0004 0000000000000005 00000003 026d 0000000000000064 00", Offset{LeaderEpoch: 3}, true},
		{"0004 0000000000000005 00000003 026d 0000000000000064 01 0010" + topicIDHex, Offset{LeaderEpoch: 3, TopicID: brokerkit.TopicID{7}}, true},
	} {
		want := c.extra
		want.Topic, want.Partition, want.Offset, want.Metadata, want.Committed = "t", 2, 5, "m", time.UnixMilli(100)
		requireFormat(t, hexRecord(t, offsetKeyHex, c.value), change{kind: putOffset, offset: want}, c.written)
	}
}

func TestEveryVersionOfAGroupIsRead(t *testing.T) {
	const head, client, tail = "000163 00000007 000170 00016d", " 00016b 000168 ", " 00001388 0000000153 0000000141"
	for version, value := range []string{
		"0000" + head + "00000001 00016d" + client + tail,
		"0001" + head + "00000001 00016d" + client + "00002328" + tail,
		"0002" + head + "0000000000000064 00000001 00016d" + client + "00002328" + tail,
		"0003" + head + "0000000000000064 00000001 00016d 000169" + client + "00002328" + tail,
		"0004 0263 00000007 0270 026d 0000000000000064 02 026d 0269 026b 0268 00002328 00001388 0253 0241 00 00",
	} {
		m := storedMember{Member{"m", "", "k", "h", []byte("S"), []byte("A")}, 5 * time.Second, 5 * time.Second}
		want := &snapshot{generation: 7, protocolType: "c", protocol: "p", leader: "m"}
		if version >= 1 {
			m.rebalanceTimeout = 9 * time.Second
		}
		if version >= 2 {
			want.stateSince = time.UnixMilli(100)
		}
		if version >= 3 {
			m.InstanceID = "i"
		}
		want.members = []storedMember{m}
		requireFormat(t, hexRecord(t, groupKeyHex, value), change{kind: putGroup, snapshot: want}, version == groupValue)
	}
}

func TestRecordsOfNewerKindsOfGroupArePassedOver(t *testing.T) {
	s := newRig(Options{}).shard
	require.NoError(t, s.Replay(hexRecord(t, "0003 000167", "0000 00000001 00")))
	require.Empty(t, s.groups)
}

func TestADamagedRecordStopsTheReplay(t *testing.T) {
	const member = "00016d 00016b 000168 00001388 00000000 00000000"
	for want, rec := range map[string]record.Record{
		"its key has no type":        hexRecord(t, "", "00"),
		"reading an offset's key":    hexRecord(t, "0001 0005", "00"),
		`offset of group "g" in t-2`: hexRecord(t, offsetKeyHex, "0003 00"),
		"its value has version 5":    hexRecord(t, groupKeyHex, "0005"),
		`member "m" is listed twice`: hexRecord(t, groupKeyHex, "0000 000163 00000007 000170 00016d 00000002"+member+member),
	} {
		rec.Offset = 17
		err := newRig(Options{}).shard.Replay(rec)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, "offset 17")
	}
}
