package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type groupSettings struct {
	Name    string            `json:"name"`
	Configs map[string]string `json:"configs"`
}

func newGroupsSettings(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "settings [GROUP...]", Short: "Show the settings that consumer and share groups override", ValidArgsFunction: c.complete(groupNames),
		Long: "Show the settings that consumer and share groups override. With no name, it shows every group that has some, even one that does not exist.",
		Example: `  brokerkit groups settings
  brokerkit groups settings workers --all`,
	}
	all := cmd.Flags().Bool("all", false, "include the settings that come from the broker")
	cmd.RunE = c.runE(func(ctx context.Context, s *session, names []string) (err error) {
		if len(names) == 0 {
			names, err = s.groupsWithSettings(ctx)
		}
		if err != nil {
			return err
		}
		groups, failed, err := s.groupSettings(ctx, names, *all)
		if err != nil {
			return err
		}
		rows := [][]string{{"GROUP", "SETTING", "VALUE"}}
		for _, g := range groups {
			for _, name := range slices.Sorted(maps.Keys(g.Configs)) {
				rows = append(rows, []string{g.Name, name, g.Configs[name]})
			}
		}
		return errors.Join(failed.Err(), cli.Print(cmd, orEmpty(groups), func(p *cli.Printer) { p.Table(rows) }))
	})
	return cmd
}

func (s *session) groupsWithSettings(ctx context.Context) ([]string, error) {
	listed, err := s.admin.ListConfigResources(ctx, kmsg.ConfigResourceTypeGroupConfig)
	return listed.Names(), cmp.Or(err, listed.Err)
}

func (s *session) groupSettings(ctx context.Context, names []string, inherited bool) (groups []groupSettings, failed cli.Errors, err error) {
	const groupsPerRequest = 1000 // which keeps a response within the broker's limit on memory
	for some := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), groupsPerRequest) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range some {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: name})
		}
		resp, err := req.RequestWith(ctx, s.client)
		if err != nil {
			return nil, nil, err
		}
		for _, r := range resp.Resources {
			if err := groupRefusal(r.ResourceName, r.ErrorCode, r.ErrorMessage); err != nil {
				failed = append(failed, err)
				continue
			}
			g := groupSettings{Name: r.ResourceName, Configs: map[string]string{}}
			for _, config := range r.Configs {
				if config.Value != nil && (inherited || config.Source == kmsg.ConfigSourceGroupConfig) {
					g.Configs[config.Name] = *config.Value
				}
			}
			groups = append(groups, g)
		}
	}
	return groups, failed, nil
}

func groupRefusal(group string, code int16, message *string) error {
	return refusal("group "+group, kerr.ErrorForCode(code), *cmp.Or(message, new("")))
}

func newGroupsAlter(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "alter GROUP", Short: "Change the settings of a consumer or share group, which need not exist yet",
		Args: cli.Args(1, 1), ValidArgsFunction: c.complete(groupNames),
		Example: `  brokerkit groups alter workers --set share.auto.offset.reset=earliest
  brokerkit groups alter workers --unset share.delivery.count.limit`,
	}
	set := cmd.Flags().StringArray("set", nil, "override a setting, as `KEY=VALUE`; may be repeated")
	unset := cmd.Flags().StringArray("unset", nil, "return the setting `KEY` to the broker's default; may be repeated")
	cmd.MarkFlagsOneRequired("set", "unset")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		type edit = kmsg.IncrementalAlterConfigsRequestResourceConfig
		group := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: args[0]}
		if err := parsePairs("set", *set, func(key, value string) { group.Configs = append(group.Configs, edit{Name: key, Value: &value}) }); err != nil {
			return err
		}
		for _, key := range *unset {
			group.Configs = append(group.Configs, edit{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete})
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			req := kmsg.NewPtrIncrementalAlterConfigsRequest()
			req.Resources = append(req.Resources, group)
			resp, err := req.RequestWith(ctx, s.client)
			if err != nil {
				return err
			}
			var o outcomes
			for _, r := range resp.Resources {
				o.add(r.ResourceName, "altered", groupRefusal(r.ResourceName, r.ErrorCode, r.ErrorMessage))
			}
			return o.print(cmd)
		})
	}
	return cmd
}
