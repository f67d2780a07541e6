package coordinatorcore

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// FuzzReplay puts one record after those of a working group, and gives a newcomer to
// that group any subscription. The record must be refused clearly, or survive a round
// trip and leave groups that are sound, serve, and replay as they are.
func FuzzReplay(f *testing.F) {
	member := storedMember{Member{"m", "i", "k", "h", subscription("t"), []byte("A")}, 10 * time.Second, 20 * time.Second}
	base := []record.Record{
		hexRecord(f, offsetKeyHex, "0004 0000000000000005 00000003 026d 0000000000000064 01 0010"+topicIDHex),
		change{kind: putGroup, snapshot: &snapshot{7, consumerType, "range", "m", time.UnixMilli(100), []storedMember{member}}}.encode("g"),
	}
	for _, rec := range append([]record.Record{
		hexRecord(f, offsetKeyHex, "0001 0000000000000005 00016d 0000000000000064 00000000000000c8"),
		hexRecord(f, groupKeyHex, "0000 000163 00000007 000170 00016d 00000001 00016d 00016b 000168 00001388 0000000153 0000000141"),
		hexRecord(f, groupKeyHex, "0004 0263 00000007 0270 026d 0000000000000064 02 026d 0269 026b 0268 00002328 00001388 0253 0241 00 00"),
		hexRecord(f, "0000 000168 000174 00000002", "0001 0000000000000005 00016d 0000000000000064 00000000000000c8"),
		hexRecord(f, offsetKeyHex, ""), hexRecord(f, groupKeyHex, ""),
		hexRecord(f, "0000"+offsetKeyHex[4:], ""), hexRecord(f, offsetKeyHex+"00", ""), hexRecord(f, groupKeyHex+"00", ""),
	}, base...) {
		f.Add(rec.Key, rec.Value, subscription("t", "u"))
	}
	f.Fuzz(func(t *testing.T, key, value, metadata []byte) {
		checkTopics(t, metadata)
		rec := record.Record{Offset: 17, Key: key}
		if len(value) > 0 {
			rec.Value = value
		}
		r := newRig(Options{})
		r.journal = []shard.Batch{{Records: base}, {Records: []record.Record{rec}}}
		if err := r.failOver(2); err != nil {
			require.ErrorContains(t, err, "the record at offset 17")
			return
		}
		checkRoundTrip(t, rec)
		checkServes(t, r, metadata)
	})
}

// checkTopics holds the coordinator's reading of a subscription to the assignor's.
func checkTopics(t *testing.T, metadata []byte) {
	topics := map[string]bool{}
	ok := addTopics(topics, metadata)
	if m, err := assignor.DecodeSubscription(metadata); err == nil && len(m.Topics) > 0 && len(m.Topics) <= maxTopics {
		require.True(t, ok)
		require.Equal(t, slices.Compact(slices.Sorted(slices.Values(m.Topics))), slices.Sorted(maps.Keys(topics)))
	}
}

// checkRoundTrip requires that what the coordinator would write for the record means the same.
func checkRoundTrip(t *testing.T, rec record.Record) {
	group, c, err := decode(rec)
	require.NoError(t, err)
	if c.kind == noChange {
		return
	}
	written := c.encode(group)
	groupAgain, again, err := decode(written)
	require.NoError(t, err)
	require.Equal(t, group, groupAgain)
	require.Equal(t, written, again.encode(group))
	require.Equal(t, c.kind, again.kind)
	require.Equal(t, c.offset, again.offset)
	if c.kind == putGroup {
		require.Equal(t, c.snapshot.generation, again.snapshot.generation)
		require.Equal(t, c.snapshot.members, again.snapshot.members)
	}
}

// checkServes requires an answer to a join, and every group to stay sound as time passes.
func checkServes(t *testing.T, r *rig, metadata []byte) {
	sound := func() {
		for r.commitOne() {
			require.NoError(t, r.shard.Check())
		}
		require.NoError(t, r.shard.Check())
	}
	answers := 0
	req := JoinRequest{Group: "g", InstanceID: "i", SessionTimeout: 10 * time.Second, ProtocolType: consumerType, Protocols: []Protocol{{"range", metadata}}}
	r.step(func(s *Shard) { s.Join(req, func(JoinResult, error) { answers++ }) })
	sound()
	r.advance(11*time.Minute, sound)
	require.NoError(t, r.checkReplay())
	r.shard.Abandon(errNotCoordinator)
	require.Equal(t, 1, answers)
}
