package client

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// complete offers a shell the names that the cluster has, and none if it is slow to answer.
func (c *connection) complete(list func(context.Context, *session) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		c.timeout = min(c.timeout, 2*time.Second)
		_ = c.run(cmd, func(ctx context.Context, s *session) (err error) { // a shell has nowhere to show an error
			names, err = list(ctx, s)
			return err
		})
		return slices.DeleteFunc(names, func(name string) bool {
			// Clients choose groups' names, and a shell may evaluate what it is offered.
			return !strings.HasPrefix(name, prefix) || cli.Escape(name) != name || strings.ContainsAny(name, " $`\\\"'!;&|<>(){}*?")
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func topicNames(ctx context.Context, s *session) ([]string, error) {
	topics, err := s.admin.ListTopics(ctx)
	return topics.Names(), err
}

func groupNames(ctx context.Context, s *session) ([]string, error) {
	groups, err := s.admin.ListGroups(ctx)
	return groups.Groups(), err
}
