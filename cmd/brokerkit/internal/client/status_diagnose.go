package client

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/healthwire"
)

type health string

const (
	healthy  health = "healthy"
	degraded health = "degraded"
	failing  health = "failing"
)

type severity string

const (
	// critical means that some reads, writes or failovers cannot succeed now.
	critical severity = "critical"
	// warning means that all works, with less safety than was asked for.
	warning severity = "warning"
	// note leaves the cluster healthy.
	note severity = "note"
)

// A finding is one thing that an operator should know. Check names its kind, for scripts.
type finding struct {
	Severity severity `json:"severity"`
	Check    string   `json:"check"`
	Problem  string   `json:"problem"`
	Advice   string   `json:"advice"`
}

// A disk is nearly full once it has less than both of these left.
const (
	lowDiskPercent = 10
	lowDiskBytes   = 10 << 30
)

// diagnose fills in the findings, worst first, and the health. A negative maxLag is no limit.
func (st *clusterStatus) diagnose(maxLag int64) {
	st.Findings = []finding{}
	st.checkStore()
	st.checkPartitions()
	for i := range st.Brokers {
		st.checkBroker(&st.Brokers[i])
	}
	st.checkGroups(maxLag)

	order := []severity{critical, warning, note}
	slices.SortStableFunc(st.Findings, func(a, b finding) int {
		return cmp.Compare(slices.Index(order, a.Severity), slices.Index(order, b.Severity))
	})
	switch {
	case len(st.Findings) == 0 || st.Findings[0].Severity == note:
		st.Health = healthy
	case st.Findings[0].Severity == warning:
		st.Health = degraded
	default:
		st.Health = failing
	}
}

func (st *clusterStatus) add(level severity, check, problem, advice string) {
	st.Findings = append(st.Findings, finding{Severity: level, Check: check, Problem: problem, Advice: advice})
}

// listPartitions returns "5 partitions (a-0, a-1, a-2, ...)".
func listPartitions(p healthwire.Partitions) string {
	names := strings.Join(p.Examples, ", ")
	if p.Count > len(p.Examples) {
		names += ", ..."
	}
	return fmt.Sprintf("%s (%s)", cli.Count(p.Count, "partition"), names)
}

func (st *clusterStatus) checkStore() {
	var cutOff []int32
	var cause string
	reached := false
	for _, b := range st.Brokers {
		switch {
		case b.report == nil:
		case b.report.StoreError == "":
			reached = true
		default:
			cutOff = append(cutOff, b.ID)
			cause = b.report.StoreError
		}
	}
	if !reached {
		st.add(critical, "store", "The store does not answer, so no leader can be replaced: "+cause,
			"Start a majority of its voters or servers. If Raft's are lost for good, see 'brokerkit store recover --help'.")
	} else if len(cutOff) > 0 {
		st.add(warning, "store", fmt.Sprintf("The store does not answer brokers %v: %s", cutOff, cause), "Check their network and their credentials for it.")
	}
	for _, v := range st.Voters {
		if !v.Reachable {
			st.add(warning, "voter", fmt.Sprintf("Voter %d, at %s, is unreachable.", v.ID, v.Addr),
				fmt.Sprintf("Start it. If it is gone for good, run 'brokerkit brokers retire %d'.", v.ID))
		}
	}
	if len(st.Voters) == 2 && st.Voters[0].ID != st.Voters[1].ID {
		st.add(warning, "voter", "There are two voters, so the store stops if either does.",
			"Add a third: see 'brokerkit store voters add --help'.")
	}
	if st.Cluster.Restored {
		st.add(warning, "restored", "The store was restored from a backup, and retention waits until that is confirmed.", "Run 'brokerkit restore status'.")
	}
	if newest := formats.Supported().Max; st.Cluster.Format < newest {
		st.add(note, "format", fmt.Sprintf("The cluster has format %d, so some features wait.", st.Cluster.Format),
			fmt.Sprintf("Once every broker is upgraded, run 'brokerkit store format raise STORE %d'.", newest))
	}
}

func (st *clusterStatus) checkPartitions() {
	c := st.Cluster
	if c.Offline.Count > 0 {
		st.add(critical, "offline", "No leader: "+listPartitions(c.Offline)+".",
			"Start their brokers; 'brokerkit topics describe --unavailable' names them. 'brokerkit elect --unclean' can lose records.")
	}
	if c.UnderMinISR.Count > 0 {
		st.add(critical, "under_min_isr", "Too few replicas in sync to take writes: "+listPartitions(c.UnderMinISR)+".",
			"Start their brokers, or free their disks; 'brokerkit topics describe --under-replicated' names them.")
	}
	if c.UnderReplicated.Count > 0 {
		st.add(warning, "under_replicated", "A replica is out of sync: "+listPartitions(c.UnderReplicated)+".",
			"If its broker is up it catches up by itself. Restart no other broker until then.")
	}
	if c.Moving.Count > 0 {
		st.add(note, "moving", "Being moved: "+listPartitions(c.Moving)+".", "'brokerkit reassign status' shows how far.")
	}
	if c.Importing.Count > 0 {
		st.add(note, "import", "Being imported, and read-only: "+listPartitions(c.Importing)+".",
			"Finish with 'brokerkit import --cut-over', or give up with 'brokerkit import --release'.")
	}
}

func (st *clusterStatus) checkBroker(b *brokerStatus) {
	switch {
	case b.State == brokerDown && !slices.Contains(st.Cluster.Down, brokerkit.BrokerID(b.ID)):
		st.add(note, "broker", fmt.Sprintf("Broker %d is down, and has no replicas.", b.ID),
			fmt.Sprintf("If it is gone for good, run 'brokerkit brokers retire %d'.", b.ID))
	case b.State == brokerDown:
		st.add(warning, "broker", fmt.Sprintf("Broker %d is down.", b.ID),
			fmt.Sprintf("Start it, with an empty disk if need be. If it is gone for good, run 'brokerkit brokers retire %d'.", b.ID))
	case b.State == brokerUnreachable:
		st.add(warning, "broker", fmt.Sprintf("Broker %d does not answer at %s: %s", b.ID, b.Address, b.Error),
			"Check that it runs, and that clients can reach the address that it advertises.")
	case b.report == nil:
		st.add(note, "broker", fmt.Sprintf("Broker %d is of an earlier release, and does not report its health.", b.ID), "")
	default:
		st.checkUse(b)
		st.checkDisk(b)
		st.checkLogs(b.ID, b.report)
	}
}

func (st *clusterStatus) checkUse(b *brokerStatus) {
	if b.Retired {
		st.add(note, "broker", fmt.Sprintf("Broker %d is retired, and still runs.", b.ID), "Stop it.")
	} else if b.Replicas == 0 && st.Cluster.Partitions > 0 {
		st.add(note, "broker", fmt.Sprintf("Broker %d has no replicas.", b.ID), "To give it a share, run 'brokerkit rebalance'.")
	}
}

func (st *clusterStatus) checkDisk(b *brokerStatus) {
	const advice = "Lower a topic's retention.ms, delete a topic or grow the disk. After adding a broker, run 'brokerkit rebalance'."
	if b.report.DiskFull {
		st.add(critical, "disk", fmt.Sprintf("The disk of broker %d is full.", b.ID), advice)
	} else if b.FreeBytes != nil && b.freePercent() < lowDiskPercent && *b.FreeBytes < lowDiskBytes {
		st.add(warning, "disk", fmt.Sprintf("The disk of broker %d has only %s left.", b.ID, formatBytes(*b.FreeBytes)), advice)
	}
}

func (st *clusterStatus) checkLogs(id int32, r *healthwire.Report) {
	if r.Failed.Count > 0 {
		st.add(critical, "log", fmt.Sprintf("Broker %d cannot use all of %s: %s", id, listPartitions(r.Failed), r.FirstFailure),
			"Check its disk, and restart it. For damage that no replica can repair, stop it and run 'brokerkit log repair'.")
	} else if r.DamagedRanges > 0 {
		st.add(warning, "damage", fmt.Sprintf("Broker %d has %s of damaged records.", id, cli.Count(r.DamagedRanges, "range")),
			"It repairs them from other replicas. Check its disk.")
	}
	if r.Hanging.Count > 0 {
		st.add(critical, "transaction", "A transaction that should have ended holds readers back: "+listPartitions(r.Hanging)+".",
			"Run 'brokerkit transactions hanging'.")
	}
}

func (st *clusterStatus) checkGroups(maxLag int64) {
	for _, g := range st.Groups {
		if maxLag >= 0 && g.Lag > maxLag {
			st.add(warning, "lag", fmt.Sprintf("Group %s is %s behind, with %s.", g.Name, cli.Count(g.Lag, "record"), cli.Count(g.Members, "member")),
				"Start or add consumers. 'brokerkit groups describe' shows which partitions lag.")
		}
	}
	if st.LagError != "" {
		level := note
		if maxLag >= 0 {
			level = warning
		}
		st.add(level, "lag", "The lag of some groups is unknown: "+st.LagError, "")
	}
}
