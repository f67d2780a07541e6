package server

import (
	"context"
	"crypto/sha256"
	"errors"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// DescribeQuorum, versions 0 to 2.
//
// It describes the voters of the store, whose log stands for Kafka's metadata partition. With a
// store that has none, the controller is the only voter, and its log is empty.
//
//   - KIP-595: the request.
//   - KIP-836: the times of each voter's last contact, from version 1.
//   - KIP-853: directory ids and endpoints, from version 2.
var describeQuorumAPI = api{
	key:          kmsg.DescribeQuorum.Int16(),
	minVersion:   0,
	maxVersion:   2,
	layout:       schema.ParseLayout("[ s [ 4 ] ]"),
	requestNeeds: onCluster(brokerkit.OpDescribe),
	serve:        handle((*Server).describeQuorum),
}

const (
	metadataTopic = "__cluster_metadata"
	// quorumTimeout bounds the wait for a store that has lost its majority.
	quorumTimeout = 10 * time.Second
)

func (s *Server) describeQuorum(ctx context.Context, from caller, req *kmsg.DescribeQuorumRequest, resp *kmsg.DescribeQuorumResponse) {
	isMetadata := len(req.Topics) == 1 && req.Topics[0].Topic == metadataTopic &&
		len(req.Topics[0].Partitions) == 1 && req.Topics[0].Partitions[0].Partition == 0
	if !isMetadata {
		for _, t := range req.Topics {
			topic := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				unknown := kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition}
				unknown.ErrorCode, unknown.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.UnknownTopicOrPartition, "only %s-0 has a quorum", metadataTopic))
				topic.Partitions = append(topic.Partitions, unknown)
			}
			resp.Topics = append(resp.Topics, topic)
		}
		return
	}
	voters, err := s.listVoters(ctx, from)
	if errors.Is(err, guard.ErrPanic) {
		resp.ErrorCode = s.errorCode(err) // which logs the stack
		resp.ErrorMessage = new("the store panicked: see the broker's log")
		return
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.RequestTimedOut, "%v", err))
		return
	}
	resp.Topics = []kmsg.DescribeQuorumResponseTopic{{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{describeVoters(voters)}}}
	for _, v := range slices.CompactFunc(voters, func(a, b controller.VoterStatus) bool { return a.ID == b.ID }) {
		host, portText, _ := net.SplitHostPort(v.Addr) // it was checked when the voter was added
		port, _ := strconv.ParseUint(portText, 10, 16)
		listener := kmsg.DescribeQuorumResponseNodeListener{Name: "CONTROLLER", Host: host, Port: uint16(port)}
		resp.Nodes = append(resp.Nodes, kmsg.DescribeQuorumResponseNode{NodeID: int32(v.ID), Listeners: []kmsg.DescribeQuorumResponseNodeListener{listener}})
	}
}

func (s *Server) listVoters(ctx context.Context, from caller) (voters []controller.VoterStatus, err error) {
	defer guard.Recover(&err, "VoterLister.ListVoters")
	if lister, hasVoters := s.Store.(controller.VoterLister); hasVoters {
		ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
		defer cancel()
		return lister.ListVoters(ctx)
	}
	md := s.Node.Metadata()
	at, _ := from.endpointOf(md, md.Controller)
	return []controller.VoterStatus{{
		ID: md.Controller, Addr: net.JoinHostPort(at.Host, strconv.Itoa(int(at.Port))), Leader: true, Reachable: true,
		Identity: md.ClusterID, Term: int64(md.ControllerEpoch),
	}}, nil
}

// directoryID returns what stands for a voter's disk in Kafka's protocol.
func directoryID(v controller.VoterStatus) [16]byte {
	hash := sha256.Sum256([]byte(v.Identity))
	return [16]byte(hash[:16])
}

func describeVoters(voters []controller.VoterStatus) kmsg.DescribeQuorumResponseTopicPartition {
	p := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: -1}
	var leaderEnd int64
	if i := slices.IndexFunc(voters, func(v controller.VoterStatus) bool { return v.Leader }); i >= 0 {
		p.LeaderID = int32(voters[i].ID)
		p.LeaderEpoch = int32(voters[i].Term)
		leaderEnd = voters[i].Entries
	}
	now := time.Now().UnixMilli()
	var ends []int64
	for _, v := range voters {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{ReplicaID: int32(v.ID), LogEndOffset: -1, LastFetchTimestamp: -1, LastCaughtUpTimestamp: -1}
		state.ReplicaDirectoryID = directoryID(v)
		if v.Reachable {
			state.LogEndOffset = min(v.Entries, leaderEnd) // they were not asked at one instant
			state.LastFetchTimestamp = now
		}
		if state.LogEndOffset == leaderEnd {
			state.LastCaughtUpTimestamp = now
		}
		if v.Joining {
			p.Observers = append(p.Observers, state)
			continue
		}
		p.CurrentVoters = append(p.CurrentVoters, state)
		ends = append(ends, state.LogEndOffset)
	}
	if len(ends) > 0 {
		slices.Sort(ends)
		p.HighWatermark = ends[(len(ends)-1)/2] // which a majority has
	}
	return p
}
