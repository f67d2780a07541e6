package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/healthwire"
)

const (
	// probeTimeout bounds each question to a cluster that may be unwell. They are asked at once.
	probeTimeout = healthwire.StoreTimeout + 2*time.Second
	// laggingGroupsShown keeps the status to one screen.
	laggingGroupsShown = 5
)

// gatherStatus asks every broker. It fails only if none gives a report.
func (s *session) gatherStatus(ctx context.Context) (*clusterStatus, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{} // none, where nil asks for all
	md, err := req.RequestWith(ctx, s.client.SeedBrokers()[0])
	if err != nil {
		return nil, err
	}
	status := &clusterStatus{Controller: md.ControllerID, Brokers: make([]brokerStatus, len(md.Brokers))}
	if md.ClusterID != nil {
		status.ClusterID = *md.ClusterID
	}

	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	errs := make([]error, len(md.Brokers))
	var probes sync.WaitGroup
	for i, b := range md.Brokers {
		probes.Go(func() { status.Brokers[i], errs[i] = s.probeBroker(ctx, b) })
	}
	probes.Go(func() { status.Groups, status.LagError = s.laggingGroups(ctx) })
	probes.Wait()

	if !status.adoptNewestReport() {
		return nil, cmp.Or(cmp.Or(errs...), errors.New("no broker reports its health: they are Kafka's, or of an earlier release"))
	}
	for _, id := range slices.Concat(status.Cluster.Down, status.Cluster.DownEmpty) {
		if !slices.ContainsFunc(status.Brokers, func(b brokerStatus) bool { return b.ID == int32(id) }) {
			status.Brokers = append(status.Brokers, brokerStatus{ID: int32(id), State: brokerDown})
		}
	}
	for i, b := range status.Brokers {
		status.Brokers[i].Retired = slices.Contains(status.Cluster.Retired, brokerkit.BrokerID(b.ID))
	}
	slices.SortFunc(status.Brokers, func(a, b brokerStatus) int { return cmp.Compare(a.ID, b.ID) })
	return status, nil
}

func (s *session) probeBroker(ctx context.Context, b kmsg.MetadataResponseBroker) (brokerStatus, error) {
	status := brokerStatus{ID: b.NodeID, Address: net.JoinHostPort(b.Host, fmt.Sprint(b.Port)), State: brokerUp}
	if b.Rack != nil {
		status.Rack = *b.Rack
	}
	resp, err := s.askHealth(ctx, status.Address)
	if err == nil {
		status.report, err = healthwire.Get(resp)
	}
	if err != nil {
		status.State = brokerUnreachable
		status.Error = err.Error()
		return status, err
	}
	if r := status.report; r != nil {
		status.Replicas = r.Replicas
		status.Leading = r.Leading
		status.Bytes = r.Bytes
	}
	if len(resp.Dirs) > 0 && resp.Dirs[0].TotalBytes > 0 {
		status.DiskBytes = &resp.Dirs[0].TotalBytes
		status.FreeBytes = &resp.Dirs[0].UsableBytes
	}
	return status, nil
}

// askHealth uses a client of its own that is bound to ctx, since a request's context alone does not
// interrupt the handshake with a broker that is silent.
func (s *session) askHealth(ctx context.Context, addr string) (*kmsg.DescribeLogDirsResponse, error) {
	client, err := kgo.NewClient(slices.Concat(s.opts, []kgo.Opt{kgo.SeedBrokers(addr), kgo.WithContext(ctx)})...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return requestHealth(ctx, client)
}

// requestHealth asks a client's first seed.
func requestHealth(ctx context.Context, client *kgo.Client) (*kmsg.DescribeLogDirsResponse, error) {
	req := kmsg.NewPtrDescribeLogDirsRequest()
	req.Topics = []kmsg.DescribeLogDirsRequestTopic{}
	healthwire.Ask(req)
	resp, err := req.RequestWith(ctx, client.SeedBrokers()[0])
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, refusal("the cluster", err, "")
	}
	return resp, nil
}

// adoptNewestReport takes the view of the broker that knows the latest controller, or best the
// controller's own. It reports false if no broker gave one.
func (st *clusterStatus) adoptNewestReport() bool {
	var newest *healthwire.Report
	for _, b := range st.Brokers {
		r := b.report
		if r == nil {
			continue
		}
		if newest == nil || r.Cluster.ControllerEpoch > newest.Cluster.ControllerEpoch ||
			r.Cluster.ControllerEpoch == newest.Cluster.ControllerEpoch && b.ID == st.Controller {
			newest = r
		}
		if len(r.Voters) > 0 {
			st.Voters = r.Voters
		}
	}
	if newest == nil {
		return false
	}
	st.Cluster = newest.Cluster
	st.Voters = orEmpty(st.Voters)
	return true
}

// laggingGroups returns the groups that are furthest behind, and why any may be missing.
func (s *session) laggingGroups(ctx context.Context) (lagging []groupLag, incomplete string) {
	client, err := s.newClient(kgo.WithContext(ctx))
	if err != nil {
		return []groupLag{}, err.Error()
	}
	defer client.Close()
	bound := *s
	bound.client = client
	bound.admin = kadm.NewClient(client)

	groups, failed, err := bound.groupDescriptions(ctx, nil)
	for _, g := range groups {
		if g.Lag != nil && *g.Lag > 0 {
			lagging = append(lagging, groupLag{Name: g.Name, Members: len(g.Members), Lag: *g.Lag})
		}
	}
	slices.SortStableFunc(lagging, func(a, b groupLag) int { return cmp.Compare(b.Lag, a.Lag) })
	if err := cmp.Or(err, cmp.Or(failed...)); err != nil {
		incomplete = describeShardFailure(err)
	}
	return orEmpty(lagging[:min(len(lagging), laggingGroupsShown)]), incomplete
}

// describeShardFailure puts the failure of a request to several brokers in plain words.
func describeShardFailure(err error) string {
	shards, ok := errors.AsType[*kadm.ShardErrors](err)
	if !ok || len(shards.Errs) == 0 {
		return err.Error()
	}
	first := shards.Errs[0]
	if first.Broker.NodeID < 0 {
		return first.Err.Error()
	}
	return fmt.Sprintf("broker %d gave no answer: %v", first.Broker.NodeID, first.Err)
}
