package controller

import (
	"context"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

const opAlterImports op = "alter_imports"

// ErrImportFenced (PRODUCER_FENCED) means that a later import has taken the topic over, or that it
// has been cut over.
var ErrImportFenced = controllercore.ErrImportFenced

// AlterImports makes each change that it can, and returns an error or nil for each. It needs
// format 2. Package broker/importer makes these calls for a whole import.
func (n *Node) AlterImports(ctx context.Context, changes []brokerkit.ImportChange) ([]error, error) {
	if err := controllercore.RefuseImports(n.Metadata().Format); err != nil || len(changes) == 0 {
		return nil, err
	}
	r, err := n.adminCall(ctx, request{Op: opAlterImports, Imports: changes})
	if err != nil {
		return nil, err
	}
	return slicex.Map(r.Outcomes, func(o outcome) error { return o.Refusal.Err() }), nil
}
