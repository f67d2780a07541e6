package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestAReportThatArrivesAfterItsDiskFailedElectsNobody(t *testing.T) {
	r := newRig(t, 3, "min.insync.replicas=2")
	r.create("t", ids{1, 2, 3})
	r.markDistrusted(r.now, r.topics["t"].partitions[0], 0)
	r.flush()
	r.report(2, t0, brokerkit.ReplicaFailed, 0, 0)
	r.report(2, t0, brokerkit.ReplicaIntact, 0, 9)
	r.report(1, t0, brokerkit.ReplicaIntact, 0, 5)
	r.report(3, t0, brokerkit.ReplicaIntact, 0, 5)
	require.EqualValues(t, 1, r.state(t0).Leader)
}
