package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestARetryOfAnAppliedProposalSucceedsOnAnyController(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	shrink := r.proposal(t0, 3, 1)
	require.Equal(t, brokerkit.ISRAccepted, r.propose(1, shrink))
	r.failOver(2)
	require.Equal(t, brokerkit.ISRAccepted, r.propose(1, shrink))
	r.want(t0, "replicas=[1 2 3] isr=[1 3] leader=1 epoch=0")
	require.EqualValues(t, 1, r.state(t0).PartitionEpoch)

	r.setISR(t0, 1, 2, 3)
	require.Equal(t, brokerkit.ISRStale, r.propose(1, shrink), "a delayed copy")
	r.want(t0, "replicas=[1 2 3] isr=[1 2 3] leader=1 epoch=0")
}

func TestOnlyThePresentLeaderChangesTheISR(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	require.Equal(t, brokerkit.ISRStale, r.propose(2, r.proposal(t0, 2)))
	require.Equal(t, brokerkit.ISRIneligible, r.propose(1, r.proposal(t0, 2, 3)))
	late := r.proposal(t0, 1)
	require.NoError(t, r.move(t0, 2, 1, 3))
	require.NoError(t, r.elect(t0, false))
	require.Equal(t, brokerkit.ISRStale, r.propose(1, late))
	r.want(t0, "replicas=[2 1 3] isr=[2 1 3] leader=2 epoch=1")
}

func TestAControllerThatIsShownNewerEpochsDecidesNothing(t *testing.T) {
	for name, advance := range map[string]func(*brokerkit.ISRProposal){
		"leader epoch":    func(p *brokerkit.ISRProposal) { p.LeaderEpoch++ },
		"partition epoch": func(p *brokerkit.ISRProposal) { p.PartitionEpoch++ },
		"broker epoch":    func(p *brokerkit.ISRProposal) { p.ISR[1].Epoch++ },
	} {
		r := newRig(t, 3)
		r.create("t", ids{1, 2, 3}, ids{1, 2, 3})
		newer := r.proposal(t0, 1, 2)
		advance(&newer)
		_, err := r.ProposeISR(r.now, r.caller(1), []brokerkit.ISRProposal{r.proposal(tp("t", 1), 1), newer})
		require.ErrorIs(t, err, ErrNotController, name)
		require.Empty(t, r.flush().Writes, name)
	}
}

func TestIneligibleIsFinal(t *testing.T) {
	for name, spoil := range map[string]func(*rig){
		"dead":          func(r *rig) { r.kill(2) },
		"restarted":     func(r *rig) { r.start(2) },
		"wiped":         func(r *rig) { r.loseDisk(2); r.start(2) },
		"shutting down": func(r *rig) { require.NoError(t, r.Shutdown(r.now, r.caller(2))) },
		"failed disk":   func(r *rig) { r.report(2, t0, failed, -1, 0) },
	} {
		r := newRig(t, 3)
		r.create("t", ids{1, 2})
		r.setISR(t0, 1)
		delayed := r.proposal(t0, 1, 2)
		spoil(r)
		require.Equal(t, brokerkit.ISRIneligible, r.propose(1, delayed), name)
		r.failOver(3)
		require.Equal(t, brokerkit.ISRIneligible, r.propose(1, delayed), name)
		r.start(2)
		require.Equal(t, brokerkit.ISRIneligible, r.propose(1, delayed), name)
		r.want(t0, "replicas=[1 2] isr=[1] leader=1 epoch=0")
		r.setISR(t0, 1, 2)
	}
}

func TestNothingSaidOfADeletedTopicTouchesItsNamesake(t *testing.T) {
	r := newRig(t, 2)
	id := r.create("t", ids{1, 2})
	late := r.proposal(t0, 1)
	r.delete("t")
	r.create("t", ids{1, 2})
	require.Equal(t, brokerkit.ISRUnknownPartition, r.propose(1, late))
	r.send(1, brokerkit.ReplicaReport{TopicPartition: t0, TopicID: id, Status: failed})
	r.want(t0, "replicas=[1 2] isr=[1 2] leader=1 epoch=0")
}
