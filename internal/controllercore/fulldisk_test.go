package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func (r *rig) reportDisk(id brokerkit.BrokerID, full bool) {
	r.t.Helper()
	require.NoError(r.t, r.ReportDisk(r.now, r.caller(id), full))
	r.flush()
}

func (r *rig) wantLeader(id brokerkit.BrokerID, epoch int32) {
	r.t.Helper()
	require.Equal(r.t, id, r.state(t0).Leader)
	require.Equal(r.t, epoch, r.state(t0).LeaderEpoch)
}

func TestLeadershipMovesOnlyToABrokerWithRoom(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	r.reportDisk(2, true)
	r.reportDisk(1, true)
	r.wantLeader(3, 1)
	r.reportDisk(3, true)
	r.failOver(2)
	r.wantLeader(3, 1)
	require.ErrorIs(t, r.elect(t0, false), ErrPreferredUnavailable)

	r.reportDisk(2, false)
	r.wantLeader(2, 2)
	r.reportDisk(1, false)
	require.NoError(t, r.elect(t0, false))
	r.wantLeader(1, 3)
}

func TestAFailoverPassesOverAFullBroker(t *testing.T) {
	r := newRig(t, 4)
	r.create("t", ids{4, 2, 3})
	r.reportDisk(2, true)
	r.kill(4)
	r.wantLeader(3, 1)
	r.kill(3)
	r.wantLeader(2, 2)
}

func TestAFullLeaderHandsOverToAFollowerThatJoins(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2})
	r.setISR(t0, 1)
	r.reportDisk(1, true)
	r.wantLeader(1, 0)
	r.setISR(t0, 1, 2)
	r.wantLeader(2, 1)
}

func TestARegistrationSaysThatTheDiskIsFull(t *testing.T) {
	r := newRig(t, 2)
	life := r.registrations[2]
	life.DiskFull = true
	r.registrations[2] = life
	r.start(2)
	r.create("t", ids{2, 1})
	r.wantLeader(1, 0)
}
