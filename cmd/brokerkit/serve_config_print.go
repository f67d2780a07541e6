package main

import (
	"crypto/tls"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// print shows what was understood of the settings. None of it is secret.
func (p *serveConfig) print(cmd *cobra.Command) error {
	effective := map[string]string{}
	for _, s := range settings.All() {
		if origin := s.Origins(nil, p.Settings)[0]; origin.Layer != settings.DefaultLayer {
			effective[s.BrokerName] = origin.Value
		}
	}
	return cli.Print(cmd, struct {
		ID        brokerkit.BrokerID `json:"id"`
		Dir       string             `json:"dir"`
		Listen    string             `json:"listen"`
		Advertise string             `json:"advertise"`
		Rack      string             `json:"rack"`
		Store     string             `json:"store"`
		Security  []string           `json:"security"`
		Settings  map[string]string  `json:"settings"`
	}{p.ID, p.Dir, p.Listen, p.Advertise, p.Rack, p.storeURL, p.security(), effective}, func(out *cli.Printer) {
		rows := [][]string{{"id", fmt.Sprint(p.ID)}, {"dir", p.Dir}, {"listen", p.Listen}, {"advertise", p.Advertise}, {"rack", p.Rack}, {"store", p.storeURL}}
		for _, line := range p.security() {
			rows = append(rows, []string{"security", line})
		}
		for _, name := range slices.Sorted(maps.Keys(effective)) {
			rows = append(rows, []string{name, effective[name]})
		}
		out.Table(rows)
	})
}

// security says what protects each listener, and who is trusted.
func (p *serveConfig) security() []string {
	lines := []string{p.Listen + ": " + describeSecurity(p.Security)}
	for _, l := range p.OtherListeners {
		lines = append(lines, l.Listen+": "+describeSecurity(l.Security))
	}
	if port := p.access.DescribeRaft(); port != "" {
		lines = append(lines, "Raft's port: "+port)
	}
	if acls, ok := p.Authorizer.(auth.ACLs); ok {
		lines = append(lines, fmt.Sprintf("ACLs: super users %q, open where there is none: %t", acls.SuperUsers, acls.AllowIfNone))
	}
	if len(p.Identity.Principals) > 0 {
		lines = append(lines, fmt.Sprintf("brokers: %q", p.Identity.Principals))
	}
	return lines
}

func describeSecurity(s broker.Security) string {
	transport := "clear text"
	if s.TLS != nil && s.TLS.ClientAuth == tls.RequireAndVerifyClientCert {
		transport = "mutual TLS"
	} else if s.TLS != nil {
		transport = "TLS"
	}
	if s.Authenticator != nil {
		return transport + ", SASL " + strings.Join(s.Authenticator.Mechanisms(), " or ")
	}
	return transport
}
