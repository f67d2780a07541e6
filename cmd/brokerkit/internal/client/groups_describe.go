package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type groupDescription struct {
	Name        string `json:"name"`
	State       string `json:"state"`
	Assignor    string `json:"assignor"`
	Coordinator int32  `json:"coordinator"`
	// Lag is nil if that of any partition is.
	Lag        *int64         `json:"lag"`
	Members    []member       `json:"members"`
	Partitions []partitionLag `json:"partitions"`
}

type member struct {
	ID         string  `json:"id"`
	InstanceID *string `json:"instance_id,omitempty"`
	ClientID   string  `json:"client_id"`
	Host       string  `json:"host"`
}

// partitionLag has nil for each number that is not known.
type partitionLag struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    *int64 `json:"offset"`
	EndOffset *int64 `json:"end_offset"`
	Lag       *int64 `json:"lag"`
	MemberID  string `json:"member_id,omitempty"`
}

func newGroupsDescribe(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "describe [GROUP...]", Short: "Show groups' members, offsets and lag", ValidArgsFunction: c.complete(groupNames),
		Example: `  brokerkit groups describe billing
  brokerkit groups describe billing --json | jq '.[0].lag'`,
		RunE: c.runE(describeGroups),
	}
}

func describeGroups(ctx context.Context, s *session, names []string) error {
	names, failed, err := s.existingGroups(ctx, names)
	var lags kadm.DescribedGroupLags
	if err == nil && len(names) > 0 {
		lags, err = s.admin.Lag(ctx, names...)
	}
	if err != nil {
		return err
	}
	groups := []groupDescription{}
	for _, g := range lags.Sorted() {
		if err := g.Error(); err != nil {
			failed = append(failed, refusal("group "+g.Group, err, ""))
			continue
		}
		d, unknown := describeGroup(g)
		groups = append(groups, d)
		failed = append(failed, unknown...)
	}
	return errors.Join(failed.Err(), cli.Print(s.cmd, groups, func(p *cli.Printer) {
		for i, g := range groups {
			if i > 0 {
				p.Fields()
			}
			g.print(p)
		}
	}))
}

// existingGroups divides the names into groups that exist and errors for those that do not. With no names,
// it lists all groups. kadm's Lag cannot be left to do either: it reports a missing group as a broker that
// is too old, and when asked for all groups it skips a broker that does not answer.
func (s *session) existingGroups(ctx context.Context, names []string) (found []string, missing cli.Errors, err error) {
	if len(names) == 0 {
		found, err = groupNames(ctx, s)
		return found, nil, err
	}
	described, err := s.admin.DescribeGroups(ctx, names...)
	for _, g := range described.Sorted() {
		if g.State == "Dead" && g.Err == nil || errors.Is(g.Err, kerr.GroupIDNotFound) {
			missing = append(missing, refusal("group "+g.Group, kerr.GroupIDNotFound, ""))
		} else {
			found = append(found, g.Group)
		}
	}
	return found, missing, err
}

// describeGroup also says why the lag of any partition is unknown.
func describeGroup(g kadm.DescribedGroupLag) (d groupDescription, unknown []error) {
	d = groupDescription{g.Group, g.State, g.Protocol, g.Coordinator.NodeID, new(int64), []member{}, []partitionLag{}}
	for _, m := range g.Members {
		d.Members = append(d.Members, member{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost})
	}
	for _, l := range g.Lag.Sorted() {
		p := partitionLag{Topic: l.Topic, Partition: l.Partition}
		if l.Commit.At >= 0 {
			p.Offset = &l.Commit.At
		}
		if l.Member != nil {
			p.MemberID = l.Member.MemberID
		}
		if l.Err == nil {
			p.EndOffset = &l.End.Offset
			p.Lag = &l.Lag
			*d.Lag += l.Lag
		} else {
			unknown = append(unknown, refusal(fmt.Sprintf("the lag of group %s in %s-%d", g.Group, l.Topic, l.Partition), l.Err, ""))
		}
		d.Partitions = append(d.Partitions, p)
	}
	if len(unknown) > 0 {
		d.Lag = nil
	}
	return d, unknown
}

func (g groupDescription) print(p *cli.Printer) {
	p.Fields("Group: "+g.Name, "State: "+g.State, fmt.Sprint("Members: ", len(g.Members)), "Assignor: "+cmp.Or(g.Assignor, "-"),
		fmt.Sprint("Coordinator: ", g.Coordinator), "Lag: "+cmp.Or(formatOptional(g.Lag), "unknown"))
	members := map[string]member{}
	busy := map[string]bool{}
	for _, m := range g.Members {
		members[m.ID] = m
	}
	rows := [][]string{{"TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CONSUMER-ID", "HOST", "CLIENT-ID"}}
	for _, l := range g.Partitions {
		m := members[l.MemberID]
		busy[m.ID] = true
		rows = append(rows, []string{l.Topic, fmt.Sprint(l.Partition), formatOptional(l.Offset), formatOptional(l.EndOffset), formatOptional(l.Lag), m.ID, m.Host, m.ClientID})
	}
	for _, m := range g.Members {
		if !busy[m.ID] {
			rows = append(rows, []string{"", "", "", "", "", m.ID, m.Host, m.ClientID})
		}
	}
	p.Table(rows)
}
