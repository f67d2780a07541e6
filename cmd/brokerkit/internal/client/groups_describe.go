package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type groupDescription struct {
	Name        string    `json:"name"`
	Type        groupType `json:"type"`
	State       string    `json:"state"`
	Assignor    string    `json:"assignor"`
	Coordinator int32     `json:"coordinator"`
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

// partitionLag has nil for each number that is not known. A share group's Offset is its
// start offset, and it has MemberIDs in place of MemberID.
type partitionLag struct {
	Topic     string   `json:"topic"`
	Partition int32    `json:"partition"`
	Offset    *int64   `json:"offset"`
	EndOffset *int64   `json:"end_offset"`
	Lag       *int64   `json:"lag"`
	MemberID  string   `json:"member_id,omitempty"`
	MemberIDs []string `json:"member_ids,omitempty"`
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
	groups, failed, err := s.groupDescriptions(ctx, names)
	if err != nil {
		return err
	}
	return errors.Join(failed.Err(), cli.Print(s.cmd, orEmpty(groups), func(p *cli.Printer) {
		for i, g := range groups {
			if i > 0 {
				p.Fields()
			}
			g.print(p)
		}
	}))
}

// groupDescriptions describes the named groups, or all, in order of name. It also returns what it could
// not find out about each.
func (s *session) groupDescriptions(ctx context.Context, names []string) ([]groupDescription, cli.Errors, error) {
	types, failed, err := s.existingGroups(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	var committing, sharing []string
	for _, name := range slices.Sorted(maps.Keys(types)) {
		switch types[name] {
		case classicGroup, consumerGroup:
			committing = append(committing, name)
		case shareGroup:
			sharing = append(sharing, name)
		default:
			failed = append(failed, fmt.Errorf("group %s is a %s group, which this command cannot describe", name, types[name]))
		}
	}
	groups, unknown, err := s.describeCommittingGroups(ctx, committing, types)
	if err != nil {
		return nil, nil, err
	}
	shareGroups, unknownShared, err := s.describeShareGroups(ctx, sharing)
	if err != nil {
		return nil, nil, err
	}
	groups = append(groups, shareGroups...)
	slices.SortFunc(groups, func(a, b groupDescription) int { return cmp.Compare(a.Name, b.Name) })
	return groups, slices.Concat(failed, unknown, unknownShared), nil
}

// existingGroups returns the types of the named groups that exist, and errors for those that do not. With no
// names, it lists all groups. kadm's Lag cannot be left to do either: it reports a missing group as a broker
// that is too old, and when asked for all groups it skips a broker that does not answer.
func (s *session) existingGroups(ctx context.Context, names []string) (types map[string]groupType, missing cli.Errors, err error) {
	if len(names) == 0 {
		types, err = s.allGroupTypes(ctx)
		return types, nil, err
	}
	types, err = s.groupTypes(ctx, names...)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if _, exists := types[name]; !exists {
			missing = append(missing, refusal("group "+name, kerr.GroupIDNotFound, ""))
		}
	}
	return types, missing, err
}

// describeCommittingGroups is for classic and consumer groups. It also returns what it could not find
// out about each.
func (s *session) describeCommittingGroups(ctx context.Context, names []string, types map[string]groupType) (groups []groupDescription, failed cli.Errors, err error) {
	if len(names) == 0 {
		return nil, nil, nil
	}
	lags, err := s.admin.Lag(ctx, names...)
	for _, g := range lags.Sorted() {
		if err := g.Error(); err != nil {
			failed = append(failed, refusal("group "+g.Group, err, ""))
			continue
		}
		d, unknown := describeGroup(g, types[g.Group])
		groups = append(groups, d)
		failed = append(failed, unknown...)
	}
	return groups, failed, err
}

// describeGroup also says why the lag of any partition is unknown.
func describeGroup(g kadm.DescribedGroupLag, kind groupType) (d groupDescription, unknown []error) {
	d = groupDescription{
		Name: g.Group, Type: kind, State: g.State, Assignor: g.Protocol, Coordinator: g.Coordinator.NodeID,
		Members: []member{}, Partitions: []partitionLag{},
	}
	for _, m := range g.Members {
		d.Members = append(d.Members, member{m.MemberID, m.InstanceID, m.ClientID, m.ClientHost})
	}
	for _, l := range g.Lag.Sorted() {
		p := partitionLag{Topic: l.Topic, Partition: l.Partition, Offset: unlessNegative(l.Commit.At)}
		if l.Member != nil {
			p.MemberID = l.Member.MemberID
		}
		if l.Err == nil {
			p.EndOffset = &l.End.Offset
			p.Lag = &l.Lag
		} else {
			unknown = append(unknown, unknownLag(g.Group, partition{Topic: l.Topic, Partition: l.Partition}, l.Err))
		}
		d.Partitions = append(d.Partitions, p)
	}
	d.Lag = totalLag(d.Partitions)
	return d, unknown
}

func unlessNegative(n int64) *int64 {
	if n < 0 {
		return nil
	}
	return &n
}

func unknownLag(group string, tp partition, err error) error {
	return refusal(fmt.Sprintf("the lag of group %s in %s", group, tp), err, "")
}

func totalLag(partitions []partitionLag) *int64 {
	var total int64
	for _, p := range partitions {
		if p.Lag == nil {
			return nil
		}
		total += *p.Lag
	}
	return &total
}

func (l partitionLag) cells() []string {
	return []string{l.Topic, fmt.Sprint(l.Partition), formatOptional(l.Offset), formatOptional(l.EndOffset), formatOptional(l.Lag)}
}

func (g groupDescription) print(p *cli.Printer) {
	p.Fields("Group: "+g.Name, "State: "+g.State, fmt.Sprint("Members: ", len(g.Members)), "Assignor: "+cmp.Or(g.Assignor, "-"),
		fmt.Sprint("Coordinator: ", g.Coordinator), "Lag: "+cmp.Or(formatOptional(g.Lag), "unknown"), "Type: "+string(g.Type))
	if g.Type != shareGroup {
		p.Table(g.table())
		return
	}
	partitions, members := g.shareTables()
	p.Table(partitions)
	if len(g.Members) > 0 {
		p.Table(members)
	}
}

// table has a row for each partition, and for each member that has none.
func (g groupDescription) table() [][]string {
	members := map[string]member{}
	busy := map[string]bool{}
	for _, m := range g.Members {
		members[m.ID] = m
	}
	rows := [][]string{{"TOPIC", "PARTITION", "CURRENT-OFFSET", "LOG-END-OFFSET", "LAG", "CONSUMER-ID", "HOST", "CLIENT-ID"}}
	for _, l := range g.Partitions {
		m := members[l.MemberID]
		busy[m.ID] = true
		rows = append(rows, append(l.cells(), m.ID, m.Host, m.ClientID))
	}
	for _, m := range g.Members {
		if !busy[m.ID] {
			rows = append(rows, []string{"", "", "", "", "", m.ID, m.Host, m.ClientID})
		}
	}
	return rows
}
