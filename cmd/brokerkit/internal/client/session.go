package client

import (
	"cmp"
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// A session is one command's connection to a cluster that has answered.
type session struct {
	cmd     *cobra.Command
	client  *kgo.Client
	admin   *kadm.Client
	opts    []kgo.Opt // for further clients
	timeout time.Duration
}

// open connects through the first seed broker that answers. It tries all seeds at once, and each only
// once, so that a dead one costs no time.
func (c *connection) open(cmd *cobra.Command) (*session, error) {
	seeds, err := c.seeds()
	if err != nil {
		return nil, cli.WithCode(cli.Usage, err)
	}
	opts, err := c.options()
	if err != nil {
		return nil, cli.WithCode(cli.Usage, err)
	}
	type attempt struct {
		seed string
		err  error
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), min(c.timeout, connectTimeout))
	defer cancel()
	attempts := make(chan attempt, len(seeds))
	for _, seed := range seeds {
		go func() { attempts <- attempt{seed, ping(ctx, seed, opts)} }()
	}
	failures := map[string]error{}
	for range seeds {
		a := <-attempts
		failures[a.seed] = a.err
		if a.err != nil {
			continue
		}
		s := &session{cmd: cmd, opts: append(opts, kgo.SeedBrokers(a.seed)), timeout: c.timeout}
		if s.client, err = s.newClient(); err != nil {
			return nil, err
		}
		s.admin = kadm.NewClient(s.client)
		s.admin.SetTimeoutMillis(int32(min(c.timeout, time.Hour).Milliseconds()))
		return s, nil
	}
	return nil, cmp.Or(cmd.Context().Err(), c.unreachable(seeds, failures))
}

// ping checks that a seed answers. It uses a client of its own that is bound to ctx, since a request's
// context alone does not interrupt a handshake.
func ping(ctx context.Context, seed string, opts []kgo.Opt) error {
	client, err := kgo.NewClient(append([]kgo.Opt{kgo.SeedBrokers(seed), kgo.WithContext(ctx)}, opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

func (s *session) newClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(opts, s.opts...)...)
}

// stepContext returns a context that lasts for --timeout, for one step of a command.
func (s *session) stepContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.cmd.Context(), s.timeout)
}

// run connects and calls do, whose context lasts for --timeout. A command that takes
// longer gets others from [session.stepContext].
func (c *connection) run(cmd *cobra.Command, do func(context.Context, *session) error) error {
	s, err := c.open(cmd)
	if err == nil {
		defer s.client.Close()
		ctx, cancel := s.stepContext()
		defer cancel()
		err = do(ctx, s)
	}
	return c.classify(cmd.Context(), err)
}

// runE is [connection.run] for a command that has nothing to check first.
func (c *connection) runE(do func(context.Context, *session, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return c.run(cmd, func(ctx context.Context, s *session) error { return do(ctx, s, args) })
	}
}
