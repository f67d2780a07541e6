package wiring

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// advisedPackages are those whose errors can reach the author of a broker, as paths from here.
var advisedPackages = []string{
	".", "..", "../log", "../log/record", "../replica", "../controller", "../assignor",
	"../coordinator", "../coordinator/txn", "../coordinator/share",
}

var errorName = regexp.MustCompile(`^Err[A-Z]`)

func parseFile(t *testing.T, path string) *ast.File {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	return file
}

// exportedErrors returns the errors that a package declares, each as PACKAGE.NAME.
func exportedErrors(t *testing.T, dir string) (names []string) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	require.NoError(t, err)
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file := parseFile(t, path)
		ast.Inspect(file, func(node ast.Node) bool {
			if spec, ok := node.(*ast.ValueSpec); ok {
				for _, name := range spec.Names {
					if errorName.MatchString(name.Name) {
						names = append(names, file.Name.Name+"."+name.Name)
					}
				}
			}
			return true
		})
	}
	return names
}

func TestEveryExportedErrorHasAdvice(t *testing.T) {
	listed := map[string]bool{}
	ast.Inspect(parseFile(t, "advice_table.go"), func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			listed[fmt.Sprint(node.X, ".", node.Sel)] = true
			return false
		case *ast.Ident:
			listed["wiring."+node.Name] = true
		}
		return true
	})
	for _, dir := range advisedPackages {
		names := exportedErrors(t, dir)
		require.NotEmpty(t, names, dir)
		for _, name := range names {
			assert.True(t, listed[name], "add %s to advice_table.go", name)
		}
	}
}

func TestNoErrorIsHiddenByAnEarlierRow(t *testing.T) {
	for _, row := range adviceTable {
		for _, err := range row.errors {
			advice := Advise(fmt.Errorf("wrapped: %w", err))
			assert.Equal(t, row.advice, advice, err)
			if txn.Retriable(err) || share.Retriable(err) {
				assert.Contains(t, []Advice{Retry, Reroute, OutcomeUnknown}, advice, err)
			}
		}
	}
}

func TestAdviceForErrorsThatComeTogether(t *testing.T) {
	damage := &log.CorruptError{Reason: "a wrong checksum"}
	for _, c := range []struct {
		err  error
		want string
	}{
		{nil, "succeeded"},
		{errors.New("anything else"), "outcome unknown"},
		{errors.Join(controller.ErrNoLeader, context.DeadlineExceeded), "outcome unknown"},
		{errors.Join(replica.ErrStorage, log.ErrFailed), "outcome unknown"},
		{errors.Join(replica.ErrStorage, damage, replica.ErrRepairing), "retry"},
		{errors.Join(replica.ErrStorage, damage), "reroute"},
		{errors.Join(replica.ErrStorage, damage, replica.ErrNoSoundCopy), "give up"},
		{errors.Join(txn.ErrNotCoordinator, controller.ErrUnknownTopic), "reroute"},
		{errors.Join(coordinator.ErrMetadataTooLarge, coordinator.ErrRebalancing), "rejoin"},
		{&log.RangeError{Offset: 7}, "reread"},
		{&log.ConflictError{}, "reread"},
		{&log.FullError{}, "retry"},
		{log.ErrOutOfOrderSequence, "restart producer"},
		{record.ErrIncomplete, "give up"},
	} {
		assert.Equal(t, c.want, Advise(c.err).String(), c.err)
	}
	require.Equal(t, "advice 99", Advice(99).String())
}
