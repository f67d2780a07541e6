package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/healthwire"
)

// clusterStatus is all that `brokerkit status` prints.
type clusterStatus struct {
	Health     health             `json:"health"`
	ClusterID  string             `json:"cluster_id"`
	Controller int32              `json:"controller"`
	Cluster    healthwire.Cluster `json:"cluster"`
	Brokers    []brokerStatus     `json:"brokers"`
	Voters     []healthwire.Voter `json:"voters"`
	// Groups holds those that lag the most. LagError says why some may be missing.
	Groups   []groupLag `json:"groups"`
	LagError string     `json:"lag_error,omitempty"`
	Findings []finding  `json:"findings"`
}

type brokerStatus struct {
	ID      int32       `json:"id"`
	Address string      `json:"address"`
	Rack    string      `json:"rack"`
	State   brokerState `json:"state"`
	Retired bool        `json:"retired"`
	// Error says why it is unreachable.
	Error    string `json:"error,omitempty"`
	Replicas int    `json:"replicas"`
	Leading  int    `json:"leading"`
	Bytes    int64  `json:"bytes"`
	// DiskBytes and FreeBytes are nil if they are not known.
	DiskBytes *int64 `json:"disk_bytes"`
	FreeBytes *int64 `json:"free_bytes"`

	// report is nil unless the broker is up, and of a release that gives one.
	report *healthwire.Report
}

type brokerState string

const (
	brokerUp brokerState = "up"
	// brokerDown is one that the cluster knows to be gone.
	brokerDown brokerState = "down"
	// brokerUnreachable is registered, and did not answer this command.
	brokerUnreachable brokerState = "unreachable"
)

type groupLag struct {
	Name    string `json:"name"`
	Members int    `json:"members"`
	Lag     int64  `json:"lag"`
}

func newStatus(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Say whether the cluster is healthy, and what to do if not", Args: cli.Args(0, 0),
		Long: `Show the brokers, their disks, the voters and the groups that lag the most, and then each
problem with what to do about it. It exits with 6 if there is a problem.`,
		Example: `  brokerkit status
  brokerkit status --max-lag 100000 --json | jq .findings`,
	}
	maxLag := cmd.Flags().Int64("max-lag", -1, "count a group that is more than `RECORDS` behind as a problem")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, _ []string) error {
		status, err := s.gatherStatus(ctx)
		if err != nil {
			return err
		}
		status.diagnose(*maxLag)
		if err := cli.Print(cmd, status, status.print); err != nil || status.Health == healthy {
			return err
		}
		return cli.WithCode(cli.Unhealthy, errors.New("the cluster is "+string(status.Health)))
	})
	return cmd
}

func (st *clusterStatus) print(p *cli.Printer) {
	c := st.Cluster
	p.Linef("Cluster %s is %s: %s, %s, format %d.", st.ClusterID, st.Health, cli.Count(c.Topics, "topic"), cli.Count(c.Partitions, "partition"), c.Format)
	p.Fields()
	p.Table(st.brokerTable())
	if len(st.Groups) > 0 {
		rows := [][]string{{"GROUP", "MEMBERS", "LAG"}}
		for _, g := range st.Groups {
			rows = append(rows, []string{g.Name, fmt.Sprint(g.Members), fmt.Sprint(g.Lag)})
		}
		p.Fields()
		p.Table(rows)
	}
	if len(st.Findings) > 0 {
		p.Fields()
	}
	for _, f := range st.Findings {
		p.Linef("%s: %s", f.Severity, f.Problem)
		if f.Advice != "" {
			p.Linef("  %s", f.Advice)
		}
	}
}

// brokerTable has a row for each broker, and for each voter that is none.
func (st *clusterStatus) brokerTable() [][]string {
	rows := [][]string{{"BROKER", "ADDRESS", "RACK", "STATE", "VOTER", "LEADS", "REPLICAS", "SIZE", "FREE"}}
	for _, b := range st.Brokers {
		state := string(b.State)
		if b.ID == st.Controller && b.State == brokerUp {
			state = "controller"
		}
		if b.Retired {
			state += ", retired"
		}
		row := []string{fmt.Sprint(b.ID), b.Address, b.Rack, state, st.voterRole(b.ID), "", "", "", ""}
		if b.report != nil {
			copy(row[5:], []string{fmt.Sprint(b.Leading), fmt.Sprint(b.Replicas), formatBytes(b.Bytes)})
		}
		if b.FreeBytes != nil {
			row[8] = fmt.Sprintf("%s (%d%%)", formatBytes(*b.FreeBytes), b.freePercent())
		}
		rows = append(rows, row)
	}
	for _, v := range st.Voters {
		if !slices.ContainsFunc(st.Brokers, func(b brokerStatus) bool { return b.ID == int32(v.ID) }) {
			rows = append(rows, []string{fmt.Sprint(v.ID), v.Addr, "", "", st.voterRole(int32(v.ID)), "", "", "", ""})
		}
	}
	return rows
}

// freePercent needs the disk's sizes to be known.
func (b *brokerStatus) freePercent() int64 { return 100 * *b.FreeBytes / cmp.Or(*b.DiskBytes, 1) }

func (st *clusterStatus) voterRole(id int32) string {
	i := slices.IndexFunc(st.Voters, func(v healthwire.Voter) bool { return int32(v.ID) == id })
	switch {
	case i < 0:
		return ""
	case !st.Voters[i].Reachable:
		return "unreachable"
	case st.Voters[i].Joining:
		return "joining"
	case st.Voters[i].Leader:
		return "leader"
	}
	return "follower"
}
