package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/quotawire"
)

func newQuotas(c *connection) *cobra.Command {
	cmd := &cobra.Command{Use: "quotas", Short: "List and change the quotas of users, client ids and addresses"}
	cmd.AddCommand(newQuotasList(c), newQuotasAlter(c))
	return cmd
}

type entityQuotas struct {
	brokerkit.QuotaEntity
	Quotas brokerkit.Quotas `json:"quotas"`
}

func newQuotasList(c *connection) *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List every quota that is set", Args: cli.Args(0, 0), Example: "  brokerkit quotas list",
		RunE: c.runE(func(ctx context.Context, s *session, _ []string) error {
			all, err := s.quotas(ctx)
			if err != nil {
				return err
			}
			rows := [][]string{{"USER", "CLIENT", "IP", "QUOTA", "VALUE"}}
			for _, e := range all {
				for _, kind := range slices.Sorted(maps.Keys(e.Quotas)) {
					value := strconv.FormatFloat(e.Quotas[kind], 'f', -1, 64)
					rows = append(rows, []string{cmp.Or(e.User, "-"), cmp.Or(e.ClientID, "-"), cmp.Or(e.IP, "-"), string(kind), value})
				}
			}
			return cli.Print(s.cmd, orEmpty(all), func(p *cli.Printer) { p.Table(rows) })
		}),
	}
}

func (s *session) quotas(ctx context.Context) (all []entityQuotas, err error) {
	described, err := s.admin.DescribeClientQuotas(ctx, false, nil)
	if err != nil {
		return nil, err
	}
	for _, d := range described {
		var parts []quotawire.Part
		for _, part := range d.Entity {
			parts = append(parts, quotawire.Part(part))
		}
		e := entityQuotas{Quotas: brokerkit.Quotas{}}
		if e.QuotaEntity, err = quotawire.Entity(parts); err != nil {
			return nil, err
		}
		for _, v := range d.Values {
			e.Quotas[brokerkit.QuotaKind(v.Key)] = v.Value
		}
		all = append(all, e)
	}
	slices.SortFunc(all, func(a, b entityQuotas) int { return a.Compare(b.QuotaEntity) })
	return all, nil
}

func newQuotasAlter(c *connection) *cobra.Command {
	cmd := &cobra.Command{
		Use: "alter", Short: "Set or remove the quotas of a user, a client id, the two together, or an address", Args: cli.Args(0, 0),
		Long: "Set or remove the quotas of a user, a client id, the two together, or an address. The name '<default>' stands for each\n" +
			"one that has no quota of its own. An address can have connection_creation_rate, and the others producer_byte_rate,\n" +
			"consumer_byte_rate, request_percentage and controller_mutation_rate. Each broker enforces them by itself.",
		Example: `  brokerkit quotas alter --for-user alice --set producer_byte_rate=1MiB
  brokerkit quotas alter --for-ip '<default>' --set connection_creation_rate=100
  brokerkit quotas alter --for-client reports --unset consumer_byte_rate`,
	}
	var entity brokerkit.QuotaEntity
	flags := cmd.Flags()
	flags.StringVar(&entity.User, "for-user", "", "the user's `NAME`, without User:")
	flags.StringVar(&entity.ClientID, "for-client", "", "the client `ID`")
	flags.StringVar(&entity.IP, "for-ip", "", "the IP `ADDRESS`")
	set := flags.StringArray("set", nil, "set a quota, as `KEY=VALUE`; may be repeated")
	unset := flags.StringArray("unset", nil, "remove the quota `KEY`; may be repeated")
	cmd.MarkFlagsOneRequired("for-user", "for-client", "for-ip")
	cmd.MarkFlagsOneRequired("set", "unset")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for _, flag := range []string{"for-user", "for-client", "for-ip"} {
			if f := flags.Lookup(flag); f.Changed && f.Value.String() == "" { // or the quota would apply to more than was meant
				return cli.Usagef("--%s is empty", flag)
			}
		}
		if name, prefixed := strings.CutPrefix(entity.User, "User:"); prefixed && len(*set) > 0 {
			return cli.Usagef("--for-user takes a name without User:, so give %q", name)
		}
		if slices.Contains([]string{entity.User, entity.ClientID}, "default") && len(*set) > 0 {
			cli.Notef(cmd, `note: this is only for the one named "default": for each with no quota of its own, give '%s'`, brokerkit.QuotaDefault)
		}
		entry, err := quotaEntry(entity, *set, *unset)
		if err != nil {
			return err
		}
		return c.run(cmd, func(ctx context.Context, s *session) error {
			altered, err := s.admin.AlterClientQuotas(ctx, []kadm.AlterClientQuotaEntry{entry})
			if err != nil {
				return err
			}
			var o outcomes
			for _, result := range altered {
				message := result.ErrMessage
				if rest, repeats := strings.CutPrefix(message, entity.String()+" "); repeats {
					message = "it " + rest
				}
				o.add(entity.String(), "altered", refusal(entity.String(), result.Err, message))
			}
			return o.print(cmd)
		})
	}
	return cmd
}

func quotaEntry(entity brokerkit.QuotaEntity, set, unset []string) (entry kadm.AlterClientQuotaEntry, err error) {
	for _, part := range quotawire.Parts(entity) {
		entry.Entity = append(entry.Entity, kadm.ClientQuotaEntityComponent(part))
	}
	var notNumber error
	err = parsePairs("set", set, func(key, text string) {
		value, err := parseQuota(brokerkit.QuotaKind(key), text)
		if err != nil {
			notNumber = cli.Usagef("%s is %q: %v", key, text, err)
		}
		entry.Ops = append(entry.Ops, kadm.AlterClientQuotaOp{Key: key, Value: value})
	})
	for _, key := range unset {
		entry.Ops = append(entry.Ops, kadm.AlterClientQuotaOp{Key: key, Remove: true})
	}
	return entry, cmp.Or(err, notNumber)
}

func parseQuota(kind brokerkit.QuotaKind, text string) (float64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err == nil {
		return value, nil
	}
	if kind != brokerkit.ProducerByteRate && kind != brokerkit.ConsumerByteRate {
		return 0, errors.New("it must be a number with no suffix")
	}
	var rate byteRate
	err = rate.Set(text)
	return float64(rate), err
}
