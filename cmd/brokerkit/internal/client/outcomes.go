package client

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// outcomes collects what became of each thing that a command named.
type outcomes struct {
	list   []outcome
	failed cli.Errors
}

type outcome struct {
	Name   string `json:"name"`
	Result string `json:"result"`
	Error  string `json:"error,omitempty"`
}

// add notes the result, or the failure if err is not nil.
func (o *outcomes) add(name, result string, err error) {
	if err != nil {
		o.list = append(o.list, outcome{name, "failed", err.Error()})
		o.failed = append(o.failed, err)
	} else {
		o.list = append(o.list, outcome{Name: name, Result: result})
	}
}

// print prints the results, and returns the failures as an error.
func (o *outcomes) print(cmd *cobra.Command) error {
	err := cli.Print(cmd, orEmpty(o.list), func(p *cli.Printer) {
		for _, each := range o.list {
			if each.Error == "" {
				p.Linef("%s: %s", each.Name, each.Result)
			}
		}
	})
	return errors.Join(o.failed.Err(), err)
}

// orEmpty keeps a list with nothing in it from being null in JSON.
func orEmpty[S ~[]E, E any](list S) S {
	if list == nil {
		return S{}
	}
	return list
}
