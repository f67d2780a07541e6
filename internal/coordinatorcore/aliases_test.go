package coordinatorcore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

var aliasedPartition = brokerkit.TopicPartition{Topic: "t", Partition: 2}

// offsetRecord commits an offset of group "g", or with a negative one deletes it.
func offsetRecord(keyVersion byte, offset int64) record.Record {
	c := change{kind: putOffset, offset: Offset{TopicPartition: aliasedPartition, Offset: offset, Committed: time.Unix(1_700_000_000, 0)}}
	if offset < 0 {
		c.kind = deleteOffset
	}
	rec := c.encode("g")
	rec.Key[1] = keyVersion
	return rec
}

func loaded(t *testing.T, refusal error, recs ...record.Record) *rig {
	r := newRig(Options{})
	r.journal, r.refusal = []shard.Batch{{Records: recs}}, refusal
	require.NoError(t, r.failOver(1))
	return r
}

func (r *rig) deleteAliasedOffset() (err error) {
	err = errors.New("no answer")
	r.step(func(s *Shard) {
		s.DeleteOffsets("g", []brokerkit.TopicPartition{aliasedPartition}, func(_ []error, answer error) { err = answer })
	})
	for r.commitOne() {
	}
	return err
}

func TestAnOffsetUnderAKeyOfVersion0StaysDeleted(t *testing.T) {
	r := loaded(t, nil, offsetRecord(0, 5))
	require.EqualValues(t, 5, r.shard.groups["g"].offsets.byPartition[aliasedPartition].offset)
	require.NoError(t, r.checkReplay())
	require.NoError(t, r.deleteAliasedOffset())
	require.Empty(t, compacted(r.journal))
}

func TestEveryMixOfSpellingsSurvivesCompactionAndIsRewrittenOnce(t *testing.T) {
	choices := []record.Record{offsetRecord(0, 5), offsetRecord(0, -1), offsetRecord(1, 7), offsetRecord(1, -1)}
	for mix := range 4 * 4 * 4 {
		r := loaded(t, nil, choices[mix%4], choices[mix/4%4], choices[mix/16])
		require.NoError(t, r.checkReplay(), "mix %d", mix)
		appends := len(r.journal)
		require.NoError(t, r.failOver(appends-r.committed))
		require.Len(t, r.journal, appends, "mix %d", mix)
	}
}

func TestNoDeletionOvertakesARewriteThatWasRefused(t *testing.T) {
	r := loaded(t, errors.New("too few replicas"), offsetRecord(0, 5))
	var found []Offset
	r.step(func(s *Shard) { s.FetchOffsets("g", nil, func(offsets []Offset, _ error) { found = offsets }) })
	require.Len(t, found, 1, "reads go on")
	require.ErrorIs(t, r.deleteAliasedOffset(), shard.ErrUnavailable)

	r.refusal = nil
	require.NoError(t, r.deleteAliasedOffset())
	require.Empty(t, compacted(r.journal))
	require.NoError(t, r.shard.Check())
}
