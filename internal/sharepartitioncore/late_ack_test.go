package sharepartitioncore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

func TestARefundOfWhatWasNotReceivedLeavesTheLocksOfOthers(t *testing.T) {
	opts := defaults
	opts.DeliveryLimit = 1
	opts.DeadLetters = true
	opts.LateAcks = true
	l := newLeader(t, opts, batches(3, 1))
	require.Equal(t, "0-0×1", l.fetch("dead", 1))
	l.Partition = New(l.now, opts, sharestatecore.State{Ranges: l.flush().Ranges}, Log{SharedEnd: 3})
	require.Equal(t, "1-1×1", l.fetch("a", 1))
	require.Equal(t, "2-2×1", l.fetch("b", 1))

	all := Ack{Last: endless - 1, Types: []int8{Release}, Refund: true, Late: true, FormerMember: "a", Unreceived: true}
	_, err := l.Acknowledge(l.now, "c", []Ack{all})
	require.NoError(t, err)
	require.Equal(t, "1-1×1", l.fetch("c", 3))
	require.Empty(t, l.fetch("c", 3))
}

func TestALastAttemptAwaitsALateAcknowledgement(t *testing.T) {
	opts := defaults
	opts.DeliveryLimit = 1
	opts.DeadLetters = true
	opts.LateAcks = true
	for name, interrupt := range map[string]func(*leader){
		"a closed session": func(l *leader) { l.ReleaseMember("a") },
		"a new leader": func(l *leader) {
			l.Partition = New(l.now, opts, sharestatecore.State{Ranges: l.flush().Ranges}, Log{SharedEnd: 3})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t, opts, batches(1, 3))
			l.fetch("a", 3)
			interrupt(l)
			require.Empty(t, l.fetch("b", 3))
			_, err := l.try("b", 0, 0, Accept)
			require.ErrorIs(t, err, ErrNotHeld)

			late := []Ack{{Last: 1, Types: []int8{Accept, Release}, Refund: true, Late: true, FormerMember: "a"}}
			write, err := l.Acknowledge(l.now, "c", late)
			require.NoError(t, err)
			require.False(t, l.IsStored(write))
			require.Equal(t, "1-1×1", l.fetch("b", 3))
			_, err = l.Acknowledge(l.now, "c", late)
			require.NoError(t, err)
			l.ack("b", 1, 1, Accept) // the repeat has left its lock alone

			require.Empty(t, l.TakeDeadLetters())
			l.wait(opts.LockDuration)
			l.flush()
			require.Equal(t, []DeadLetters{{First: 2, Last: 2, Deliveries: 1}}, l.TakeDeadLetters())
		})
	}
}
