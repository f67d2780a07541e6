package sim

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

func TestOnlyADeposedCoordinatorMayAppendAFormerOwnersCommit(t *testing.T) {
	const deposed, successor = 0, 1
	key, value := kmsg.OffsetCommitKey{Version: 1}, kmsg.OffsetCommitValue{Offset: 1}
	rec := logrecord.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
	in := journalLocation{batch: record{id: 1}}
	appendIn := func(epoch int32) (*world, *coordinatorOracle) {
		w := newWorld(1, nil)
		w.journal = &partitionOracle{histories: []*history{{committed: []committedRecord{{record: in.batch}}}}}
		o := newGroupOracle(w).newCoordinatorOracle(epoch)
		o.commitReceived(coordinatorcore.Membership{Group: "a"}, 0, refusal{"another has the partition", successor})
		o.appended(rec, in)
		return w, o
	}

	w, _ := appendIn(successor)
	require.ErrorContains(t, w.err, "took a commit")

	w, o := appendIn(deposed)
	require.NoError(t, w.err)
	o.commitAnswered(1, nil)
	require.ErrorContains(t, w.err, "showed a commit")

	w, o = appendIn(deposed)
	o.newCoordinatorOracle(successor+1).replayed(rec, in)
	require.ErrorContains(t, w.err, "loaded a commit")
}
