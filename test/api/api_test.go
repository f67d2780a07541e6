package api

import (
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

const (
	module    = "github.com/brokerkit/brokerkit"
	snapshots = "../../api"
	extension = ".api"
)

var update = flag.Bool("update", false, "record additions to the API")

// product is every package of the product, and all that they import, by path.
type product map[string]*types.Package

var load = sync.OnceValues(func() (product, error) {
	// Asking for export files has the types read from the build cache, not checked again from source.
	mode := packages.NeedName | packages.NeedTypes | packages.NeedImports | packages.NeedDeps | packages.NeedExportFile
	loaded, err := packages.Load(&packages.Config{Dir: "../..", Mode: mode}, "./...")
	all := product{}
	for pkg := range packages.Postorder(loaded) {
		all[pkg.PkgPath] = pkg.Types
		for _, e := range pkg.Errors {
			err = errors.Join(err, e)
		}
	}
	return all, err
})

func (p product) Import(path string) (*types.Package, error) {
	if p[path] == nil {
		return nil, fmt.Errorf("the product no longer imports %s", path)
	}
	return p[path], nil
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }

// public returns the packages that a user can import, by the name of their snapshot.
func (p product) public() map[string]*types.Package {
	public := map[string]*types.Package{}
	for path, pkg := range p {
		if strings.HasPrefix(path, module) && !isInternal(path) && pkg.Name() != "main" && !strings.HasPrefix(path, module+"/examples/") {
			name := strings.ReplaceAll(strings.TrimPrefix(path, module+"/"), "/", ".")
			if path == module {
				name = pkg.Name()
			}
			public[filepath.Join(snapshots, name+extension)] = pkg
		}
	}
	return public
}

// changes compares a package with a snapshot of it.
func (p product) changes(snapshot []byte, now *types.Package) (incompatible, compatible []string, err error) {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, now.Name()+extension, snapshot, 0)
	if err != nil {
		return nil, nil, err
	}
	then, err := (&types.Config{Importer: p, IgnoreFuncBodies: true}).Check(now.Path(), files, []*ast.File{file}, nil)
	if err != nil {
		return nil, nil, err
	}
	for _, change := range apidiff.Changes(then, now).Changes {
		if change.Compatible {
			compatible = append(compatible, change.Message)
		} else {
			incompatible = append(incompatible, change.Message)
		}
	}
	return incompatible, compatible, nil
}

func TestTheAPIHasOnlyGrown(t *testing.T) {
	all, err := load()
	require.NoError(t, err)
	public := all.public()
	recorded, err := filepath.Glob(filepath.Join(snapshots, "*"+extension))
	require.NoError(t, err)
	for _, file := range recorded {
		require.NotNil(t, public[file], "the package of %s is gone", file)
	}

	for file, pkg := range public {
		t.Run(filepath.Base(file), func(t *testing.T) {
			snapshot, err := os.ReadFile(file)
			if errors.Is(err, fs.ErrNotExist) {
				snapshot, err = []byte("package "+pkg.Name()), nil
			}
			require.NoError(t, err)
			incompatible, added, err := all.changes(snapshot, pkg)
			require.NoError(t, err)
			require.Empty(t, incompatible, "these changes break programs")
			if !*update {
				require.Empty(t, added, "to promise these additions, run test/run ./api -update")
				return
			}
			snapshot, _, err = outlineOf(pkg)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(file, snapshot, 0o644))
		})
	}
}

// apidiff knows another package's type only by name, so an internal one could change unseen.
func TestAnOutlineHoldsTheWholeAPIAndNothingInternal(t *testing.T) {
	all, err := load()
	require.NoError(t, err)
	for _, pkg := range all.public() {
		outline, imports, err := outlineOf(pkg)
		require.NoError(t, err)
		for _, path := range imports {
			require.False(t, isInternal(path), "%s exposes a type of %s", pkg.Path(), path)
		}
		incompatible, missed, err := all.changes(outline, pkg)
		require.NoError(t, err)
		require.Empty(t, append(incompatible, missed...), pkg.Path())
	}
}

func TestEachKindOfBreakIsNoticed(t *testing.T) {
	all, err := load()
	require.NoError(t, err)
	for then, want := range map[string]string{
		"func Gone()":                                "Gone: removed",
		"func Open(dir string) error":                "Open: changed",
		"type Options struct{ Gone int }":            "Options.Gone: removed",
		"type Options struct{ SegmentBytes string }": "Options.SegmentBytes: changed",
		"type Log struct{}; func (*Log) Gone()":      "(*Log).Gone: removed",
		"const SyncNever = 7":                        "SyncNever: ",
	} {
		incompatible, _, err := all.changes([]byte("package log\n"+then), all[module+"/log"])
		require.NoError(t, err)
		require.Contains(t, strings.Join(incompatible, "\n"), want)
	}
}
