// Package metrics exposes a broker to Prometheus and to health checks. It keeps no state: each scrape
// reads [broker.Broker.Stats] and [broker.Broker.Lag]. It is a package of its own so that a program
// without it links no Prometheus code.
package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
)

func newDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("brokerkit_"+name, help, labels, nil)
}

// scalarMetric is a metric with no labels.
type scalarMetric struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*broker.Stats) int64
}

func counter(name, help string, of func(*broker.Stats) int64) scalarMetric {
	return scalarMetric{newDesc(name+"_total", help), prometheus.CounterValue, of}
}

func gauge(name, help string, of func(*broker.Stats) int) scalarMetric {
	return scalarMetric{newDesc(name, help), prometheus.GaugeValue, func(s *broker.Stats) int64 { return int64(of(s)) }}
}

func boolToInt(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// secondsSince returns an age in whole seconds, which is zero for the zero time.
func secondsSince(t time.Time) int {
	if t.IsZero() {
		return 0
	}
	return max(int(time.Since(t).Seconds()), 0)
}

// oldestInPartitions also sees a transaction that no coordinator knows of, and that will never end.
func oldestInPartitions(s *broker.Stats) (seconds int) {
	for _, r := range s.Replicas {
		if r.Leading {
			seconds = max(seconds, secondsSince(r.OldestTransaction))
		}
	}
	return seconds
}

var scalarMetrics = []scalarMetric{
	counter("produced_bytes", "Bytes of batches that clients have appended.", func(s *broker.Stats) int64 { return s.ProducedBytes }),
	counter("produced_records", "Records that clients have appended.", func(s *broker.Stats) int64 { return s.ProducedRecords }),
	counter("fetched_bytes", "Bytes of batches sent to consumers.", func(s *broker.Stats) int64 { return s.FetchedBytes }),
	counter("fetched_records", "Offsets sent to consumers.", func(s *broker.Stats) int64 { return s.FetchedRecords }),
	counter("sendfile_bytes", "Bytes of batches sent to consumers and followers by sendfile.", func(s *broker.Stats) int64 { return s.SendfileBytes }),
	counter("copied_bytes", "Bytes of batches sent to consumers and followers through a buffer.", func(s *broker.Stats) int64 { return s.CopiedBytes }),
	counter("isr_shrinks", "Replicas that have left an ISR that this broker leads.", func(s *broker.Stats) int64 { return s.ISRShrinks }),
	counter("isr_expansions", "Replicas that have joined an ISR that this broker leads.", func(s *broker.Stats) int64 { return s.ISRExpansions }),
	counter("failed_logins", "SASL exchanges that were refused.", func(s *broker.Stats) int64 { return s.FailedLogins }),
	counter("refused_connections", "Connections that were reset for a limit on their number or rate.", func(s *broker.Stats) int64 { return s.RefusedConnections }),
	counter("denials", "Refusals by the authorizer.", func(s *broker.Stats) int64 { return s.Denials }),
	counter("damage_found", "Ranges of damaged records found in the logs here.", func(s *broker.Stats) int64 { return s.Damage.Found }),
	counter("damage_repaired", "Ranges of damaged records replaced by another replica's copy.", func(s *broker.Stats) int64 { return s.Damage.Repaired }),
	counter("scrub_passes", "Times that the scrub has finished reading every log here.", func(s *broker.Stats) int64 { return s.Damage.ScrubPasses }),
	counter("scrubbed_bytes", "Bytes of batches that the scrub has read.", func(s *broker.Stats) int64 { return s.Damage.ScrubbedBytes }),
	counter("transactions_committed", "Transactions coordinated here that have committed.", func(s *broker.Stats) int64 { return s.Transactions.Committed }),
	counter("transactions_aborted", "Transactions coordinated here that have aborted.", func(s *broker.Stats) int64 { return s.Transactions.Aborted }),
	counter("transactions_timed_out", "Transactions that this coordinator has aborted for their age.", func(s *broker.Stats) int64 { return s.Transactions.TimedOut }),
	counter("share_delivered_records", "Deliveries to share groups.", func(s *broker.Stats) int64 { return s.Deliveries.Delivered }),
	counter("share_accepted_records", "Deliveries that a share group has accepted.", func(s *broker.Stats) int64 { return s.Deliveries.Accepted }),
	counter("share_released_records", "Deliveries that a share group has released.", func(s *broker.Stats) int64 { return s.Deliveries.Released }),
	counter("share_rejected_records", "Deliveries that a share group has rejected.", func(s *broker.Stats) int64 { return s.Deliveries.Rejected }),
	counter("share_expired_records", "Deliveries whose lock ran out, or whose share session closed.", func(s *broker.Stats) int64 { return s.Deliveries.Expired }),
	counter("share_exhausted_records", "Records given up at their share group's delivery limit.", func(s *broker.Stats) int64 { return s.Deliveries.Exhausted }),
	counter("share_lost_records", "Offsets deleted from a log before a share group had finished with them.", func(s *broker.Stats) int64 { return s.Deliveries.Lost }),
	counter("share_dead_letters", "Records written to a dead-letter topic.", func(s *broker.Stats) int64 { return s.Deliveries.DeadLetters }),
	counter("share_dead_letters_dropped", "Records given up that their dead-letter topic could not take.", func(s *broker.Stats) int64 { return s.Deliveries.DeadLettersDropped }),
	gauge("share_sessions", "Open share sessions.", func(s *broker.Stats) int { return s.Deliveries.Sessions }),
	gauge("share_partitions", "Share partitions that this broker has loaded as their leader.", func(s *broker.Stats) int { return s.Deliveries.Partitions }),
	gauge("share_records_in_flight", "Records delivered from here that their share group has not finished with.", func(s *broker.Stats) int { return s.Deliveries.InFlight }),
	gauge("transactional_ids", "Transactional ids coordinated here.", func(s *broker.Stats) int { return s.Transactions.IDs }),
	gauge("open_transactions", "Transactions coordinated here that have begun and lack a marker.", func(s *broker.Stats) int { return s.Transactions.Open }),
	gauge("oldest_transaction_seconds", "Age of the oldest open transaction coordinated here.", func(s *broker.Stats) int { return secondsSince(s.Transactions.OldestOpen) }),
	gauge("oldest_partition_transaction_seconds", "Age of the oldest transaction that is open in a partition led here.", oldestInPartitions),
	counter("failed_assignments", "Runs of an assignor that left a group with its last plan.", func(s *broker.Stats) int64 { return s.Assignments.Failed }),
	gauge("oldest_assignment_seconds", "Age of the oldest run of an assignor that has not ended.", func(s *broker.Stats) int { return secondsSince(s.Assignments.OldestRunning) }),
	gauge("damaged_ranges", "Ranges of damaged records here that are not yet repaired.", func(s *broker.Stats) int { return int(s.Damage.Remaining) }),
	gauge("connections", "Open connections.", func(s *broker.Stats) int { return s.Connections }),
	gauge("ready", "Whether the broker has joined its cluster.", func(s *broker.Stats) int { return boolToInt(s.Ready) }),
	gauge("disk_full", "Whether the broker has no room for records.", func(s *broker.Stats) int { return boolToInt(s.DiskFull) }),
	gauge("controller", "Whether this broker is the controller.", func(s *broker.Stats) int { return boolToInt(s.IsController) }),
	gauge("controller_epoch", "The latest controller epoch known here.", func(s *broker.Stats) int { return int(s.ControllerEpoch) }),
	gauge("brokers", "Live brokers in the cluster.", func(s *broker.Stats) int { return s.Brokers }),
	gauge("offline_partitions", "Partitions of the cluster that have no leader.", func(s *broker.Stats) int { return s.OfflinePartitions }),
	gauge("restore_unconfirmed", "Whether retention waits for a restored store to be confirmed.", func(s *broker.Stats) int { return boolToInt(s.Restored) }),
	gauge("replicas", "Replicas on this broker.", func(s *broker.Stats) int { return len(s.Replicas) }),
	gauge("leader_partitions", "Partitions that this broker leads.", func(s *broker.Stats) int { return s.Leading }),
	gauge("under_replicated_partitions", "Partitions led here that have a replica out of sync.", func(s *broker.Stats) int { return s.UnderReplicated }),
	gauge("failed_replicas", "Replicas here whose log is damaged or whose disk has failed.", func(s *broker.Stats) int { return s.Failed }),
}

var (
	requestSeconds  = newDesc("request_seconds", "Time from reading a request to having its answer, waits included.", "api")
	throttleSeconds = newDesc("throttle_seconds", "Delays that clients were given for a quota, or for a limit on connections or logins.", "quota")
	syncSeconds     = newDesc("sync_seconds", "Time that each sync of records took.")
	topicBytes      = newDesc("topic_bytes", "Size of a topic's replicas on this broker.", "topic")
	groupLag        = newDesc("group_lag", "Offsets below the high watermark that a group has not committed or finished with, for the groups coordinated here.", "group", "topic", "partition")
	lagKnown        = newDesc("group_lag_known", "Whether this scrape could find the groups' lag.")
	lagOmitted      = newDesc("group_lag_omitted", "Series of group_lag, those of least lag, that were left out to bound this scrape.")
)

type collector struct {
	broker *broker.Broker
	// hideNames leaves the labels empty: topic_bytes is then the sum, and group_lag the greatest.
	hideNames bool
}

// NewCollector returns a collector of one broker's metrics, which name its topics and groups. To
// register several brokers in one registry, give each a label with prometheus.WrapRegistererWith.
func NewCollector(b *broker.Broker) prometheus.Collector { return collector{broker: b} }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, n := range scalarMetrics {
		out <- n.desc
	}
	for _, desc := range []*prometheus.Desc{requestSeconds, throttleSeconds, syncSeconds, topicBytes, groupLag, lagKnown, lagOmitted} {
		out <- desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s := c.broker.Stats()
	for _, n := range scalarMetrics {
		out <- prometheus.MustNewConstMetric(n.desc, n.kind, float64(n.value(&s)))
	}
	out <- histogram(syncSeconds, s.Syncs)
	for api, took := range s.Requests {
		out <- histogram(requestSeconds, took, api)
	}
	for quota, delays := range s.Throttles {
		out <- histogram(throttleSeconds, delays, quota)
	}
	sizes := map[string]int64{}
	for _, r := range s.Replicas {
		if c.hideNames {
			r.Topic = ""
		}
		sizes[r.Topic] += r.Size
	}
	for topic, size := range sizes {
		out <- prometheus.MustNewConstMetric(topicBytes, prometheus.GaugeValue, float64(size), topic)
	}
	c.collectLag(out)
}

func histogram(desc *prometheus.Desc, l brokerkit.Latencies, labels ...string) prometheus.Metric {
	buckets := make(map[float64]uint64, len(l.Buckets))
	for _, b := range l.Buckets {
		buckets[b.UpTo.Seconds()] = uint64(b.Count)
	}
	return prometheus.MustNewConstHistogram(desc, uint64(l.Count), l.Total.Seconds(), buckets, labels...)
}
