package client

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/healthwire"
)

func TestStatusWarnsOfTwoVoters(t *testing.T) {
	var voters []healthwire.Voter
	for i, warnings := range []int{0, 1, 0} {
		voters = append(voters, healthwire.Voter{ID: brokerkit.BrokerID(i), Reachable: true})
		st := clusterStatus{Cluster: healthwire.Cluster{Format: 2}, Voters: voters, Brokers: []brokerStatus{{report: &healthwire.Report{}}}}
		st.checkStore()
		require.Len(t, st.Findings, warnings, "%d voters", len(voters))
	}
}
