package server

import (
	"context"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/healthwire"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// healthReport gathers what `brokerkit status` shows. It needs no controller, and waits only briefly
// for the store.
func (s *Server) healthReport(ctx context.Context) *healthwire.Report {
	stats := s.Replicas.Stats()
	report := &healthwire.Report{DiskFull: stats.DiskFull, DamagedRanges: stats.Damage.Remaining, Cluster: s.clusterHealth()}
	longestTransaction := settings.ForTransactions(s.Settings).MaxTimeout
	for _, p := range s.Replicas.Partitions() {
		status := p.Status()
		report.Replicas++
		report.Bytes += status.Size
		if status.Err != nil {
			if report.Failed.Count == 0 {
				report.FirstFailure = status.Err.Error()
			}
			report.Failed.Add(status.TopicPartition)
		}
		if !status.Leading {
			continue
		}
		report.Leading++
		if !status.OldestTransaction.IsZero() && time.Since(status.OldestTransaction) > longestTransaction {
			report.Hanging.Add(status.TopicPartition)
		}
	}
	if err := s.askStore(ctx, report); err != nil {
		report.StoreError = err.Error()
	}
	return report
}

// askStore checks that the store answers, and adds its voters to a report.
func (s *Server) askStore(ctx context.Context, report *healthwire.Report) (err error) {
	defer guard.Recover(&err, "the store")
	ctx, cancel := context.WithTimeout(ctx, healthwire.StoreTimeout)
	defer cancel()
	lister, hasVoters := s.Store.(controller.VoterLister)
	if !hasVoters {
		return controller.CheckFormat(ctx, s.Store)
	}
	voters, err := lister.ListVoters(ctx)
	for _, v := range voters {
		report.Voters = append(report.Voters, healthwire.Voter{ID: v.ID, Addr: v.Addr, Leader: v.Leader, Joining: v.Joining, Reachable: v.Reachable})
	}
	return err
}

func (s *Server) clusterHealth() healthwire.Cluster {
	md := s.Node.Metadata()
	cluster := healthwire.Cluster{ControllerEpoch: md.ControllerEpoch, Format: md.Format, Restored: md.Restored, Retired: md.Retired}
	for _, t := range md.Topics() {
		cluster.Topics++
		minISR := settings.ForTopic(t.Settings, md.BrokerSettings(s.ID), md.BrokerSettings(controller.AllBrokers), s.Settings).MinInsyncReplicas
		for _, p := range t.Partitions {
			countPartition(&cluster, p, minISR)
			if t.Import.InProgress() {
				cluster.Importing.Add(p.TopicPartition)
			}
			for _, id := range p.Replicas {
				if _, live := md.Broker(id); !live && !slices.Contains(cluster.Down, id) {
					cluster.Down = append(cluster.Down, id)
				}
			}
		}
	}
	slices.Sort(cluster.Down)
	for _, b := range md.Down {
		if !slices.Contains(cluster.Down, b.ID) {
			cluster.DownEmpty = append(cluster.DownEmpty, b.ID)
		}
	}
	return cluster
}

func countPartition(cluster *healthwire.Cluster, p brokerkit.PartitionState, minISR int) {
	cluster.Partitions++
	wanted := len(p.Replicas) - len(p.Adding)
	switch {
	case p.Leader == brokerkit.NoBroker:
		cluster.Offline.Add(p.TopicPartition)
	case len(p.ISR) < min(minISR, wanted):
		cluster.UnderMinISR.Add(p.TopicPartition)
	case len(p.ISR) < wanted:
		cluster.UnderReplicated.Add(p.TopicPartition)
	}
	if len(p.Adding)+len(p.Removing) > 0 {
		cluster.Moving.Add(p.TopicPartition)
	}
}
