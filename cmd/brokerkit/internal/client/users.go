package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

var scramMechanisms = []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512}

func newUsers(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "users", Short: "List, set and delete the SCRAM users that the cluster stores"}
	cmd.AddCommand(newUsersList(c), newUsersSet(c), newUsersDelete(c))
	return cmd
}

func newUsersList(c *connection) *cobra.Command {
	type listed struct {
		Name       string `json:"name"`
		Mechanism  string `json:"mechanism"`
		Iterations int32  `json:"iterations"`
	}
	return &cobra.Command{
		Use: "list", Short: "List stored users. Those in a broker's own files are not shown", Args: cli.Args(0, 0), Example: "  brokerkit users list",
		RunE: c.runE(func(ctx context.Context, s *session, _ []string) error {
			found, err := s.admin.DescribeUserSCRAMs(ctx)
			if err != nil {
				return err
			}
			users := []listed{}
			rows := [][]string{{"USER", "MECHANISM", "ITERATIONS"}}
			for _, u := range found.Sorted() {
				for _, credential := range u.CredInfos {
					users = append(users, listed{u.User, credential.Mechanism.String(), credential.Iterations})
					rows = append(rows, []string{u.User, credential.Mechanism.String(), fmt.Sprint(credential.Iterations)})
				}
			}
			return cli.Print(s.cmd, users, func(p *cli.Printer) { p.Table(rows) })
		}),
	}
}

func newUsersSet(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME", Short: "Add a user, or change its password", Args: cli.Args(1, 1),
		Long:    "Add a user, or change its password. That is read from standard input or a file, and is never sent itself.",
		Example: "  brokerkit users set alice --user admin < alice.password",
	}
	file := cmd.Flags().String("new-password-file", "", "read the user's password from `FILE`, and not from standard input")
	only := cmd.Flags().String("mechanism", "", "set it only for this `MECHANISM`, SCRAM-SHA-256 or SCRAM-SHA-512, and not for both")
	iterations := cmd.Flags().Int32("iterations", 4096, "how many times to hash it, from 4096 to 16384")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		mechanisms, err := chooseMechanisms(*only)
		if err != nil {
			return err
		}
		if *iterations < 4096 || *iterations > 16384 {
			return cli.Usagef("--iterations is %d, and must be from 4096 to 16384", *iterations)
		}
		password, err := newPassword(cmd, *file)
		if err != nil {
			return cli.WithCode(cli.Usage, err)
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			var o outcomes
			for _, mechanism := range mechanisms { // a request may name a user only once
				upsert := kadm.UpsertSCRAM{User: args[0], Mechanism: mechanism, Iterations: *iterations, Password: password}
				altered, err := s.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{upsert})
				if err != nil {
					return err
				}
				result := altered[args[0]]
				o.add(args[0], "set for "+mechanism.String(), refusal("user "+args[0], result.Err, result.ErrMessage))
				if result.Err != nil {
					break
				}
			}
			return o.print(cmd)
		})
	}
	return cmd
}

func chooseMechanisms(only string) ([]kadm.ScramMechanism, error) {
	if only == "" {
		return scramMechanisms, nil
	}
	for _, mechanism := range scramMechanisms {
		if strings.EqualFold(only, mechanism.String()) {
			return []kadm.ScramMechanism{mechanism}, nil
		}
	}
	return nil, cli.Usagef("--mechanism is %q, and must be SCRAM-SHA-256 or SCRAM-SHA-512", only)
}

func newPassword(cmd *cobra.Command, file string) (string, error) {
	if file != "" {
		return readLine(file, "password")
	}
	if f, ok := cmd.InOrStdin().(*os.File); ok && isatty.IsTerminal(f.Fd()) {
		return "", errors.New("the password would show as it is typed: pipe it in, or give --new-password-file")
	}
	text, err := cli.ReadText(cmd.InOrStdin())
	if err != nil {
		return "", fmt.Errorf("standard input: %w", err)
	}
	return onlyLine(text, "standard input", "password")
}

func newUsersDelete(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME...", Short: "Delete stored users. Connections that are open stay so until their sessions end",
		Args: cli.Args(1, -1), Example: "  brokerkit users delete alice --user admin",
		RunE: c.runE(func(ctx context.Context, s *session, names []string) error {
			var o outcomes
			for _, name := range names {
				refused, err := s.deleteUser(ctx, name)
				if err != nil {
					return err
				}
				o.add(name, "deleted", refused)
			}
			return o.print(s.cmd)
		}),
	}
}

// deleteUser deletes each credential that the user has. It does not ask first which those are, since
// the broker that answered might not have heard of the newest.
func (s *session) deleteUser(ctx context.Context, name string) (refused, err error) {
	refused = refusal("user "+name, kerr.ResourceNotFound, "it is not in the store")
	for _, mechanism := range scramMechanisms {
		altered, err := s.admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: name, Mechanism: mechanism}}, nil)
		switch result := altered[name]; {
		case err != nil:
			return nil, err
		case result.Err == nil:
			refused = nil
		case !errors.Is(result.Err, kerr.ResourceNotFound):
			return refusal("user "+name, result.Err, result.ErrMessage), nil
		}
	}
	return refused, nil
}
