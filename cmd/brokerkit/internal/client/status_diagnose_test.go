package client

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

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

func TestRetiringOneOfThreeVotersLeavesTwo(t *testing.T) {
	voters := []healthwire.Voter{{ID: 1}, {ID: 2}, {ID: 3}}
	require.True(t, leavesTwoVoters(voters, 3))
	require.True(t, leavesTwoVoters(voters[:2], 3))
	require.False(t, leavesTwoVoters(voters, 4))
}

func TestStatusNamesTheBrokerThatGaveNoGroups(t *testing.T) {
	err := &kadm.ShardErrors{Name: "ListGroups", Errs: []kadm.ShardError{{Err: io.EOF, Broker: kadm.BrokerDetail{NodeID: 3}}}}
	require.Equal(t, "broker 3 gave no answer: EOF", describeShardFailure(err))
}
