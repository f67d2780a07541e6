// Package snippets makes Go files of the manual's code blocks, for tests to compile and run.
//
// A block is either top-level declarations, or statements that assume ctx and may return
// an error. It has no imports, and can use what other blocks of its page declare.
package snippets

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/brokerkit/brokerkit"

// A Block is one fenced block of Go.
type Block struct {
	// Page is the path of its file, and Line the line on which its code begins.
	Page string
	Line int
	// Func names the func(context.Context) error that holds its statements, if it is statements.
	Func string
	// Source is a file, less the package clause.
	Source  string
	Imports []string
}

var fenced = regexp.MustCompile("(?ms)^[ \t]*```go(?:lang)?[ \t\r]*\n(.*?)^[ \t]*```")

// Read returns the blocks of README.md and docs/*.md in the repository at root.
func Read(t *testing.T, root string) (blocks []Block) {
	t.Helper()
	root, err := filepath.Abs(root)
	require.NoError(t, err)
	pages, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	packages := importable(t, root)
	for _, page := range append([]string{filepath.Join(root, "README.md")}, pages...) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, at := range fenced.FindAllSubmatchIndex(text, -1) {
			b := Block{Page: page, Line: 1 + strings.Count(string(text[:at[2]]), "\n")}
			require.NoError(t, b.wrap(string(text[at[2]:at[3]]), packages))
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// importable maps names to import paths. Later ones win, so log is ours.
func importable(t *testing.T, root string) map[string]string {
	list := exec.CommandContext(t.Context(), "go", "list", "-e", "-find", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "std", "./...")
	list.Dir = root
	out, err := list.Output()
	require.NoError(t, err)
	const franz = "github.com/twmb/franz-go/pkg/"
	packages := map[string]string{"kafka": "github.com/segmentio/kafka-go"}
	for _, p := range append(strings.Fields(string(out)), "github.com/IBM/sarama", "github.com/prometheus/client_golang/prometheus", "github.com/stretchr/testify/require",
		franz+"kgo", franz+"kadm", franz+"kmsg", franz+"kerr", franz+"sasl/plain", franz+"sasl/scram") {
		if !strings.Contains(p, "internal") && !strings.HasPrefix(p, "vendor/") && !strings.HasPrefix(p, module+"/examples/") {
			packages[path.Base(p)] = p
		}
	}
	return packages
}

// wrap has the compiler report errors by page and line.
func (b *Block) wrap(code string, packages map[string]string) error {
	b.Source = fmt.Sprintf("//line %s:%d\n%s", b.Page, b.Line, code)
	file, err := parser.ParseFile(token.NewFileSet(), "", "package p\n"+b.Source, 0)
	if err != nil {
		b.Func = fmt.Sprint("line", b.Line)
		b.Source = fmt.Sprintf("func %s(ctx context.Context) error {\n%sreturn nil\n}\n", b.Func, b.Source)
		if file, err = parser.ParseFile(token.NewFileSet(), "", "package p\n"+b.Source, 0); err != nil {
			return fmt.Errorf("%s:%d is neither declarations nor statements: %w", b.Page, b.Line, err)
		}
	}
	imports := map[string]bool{}
	ast.Inspect(file, func(n ast.Node) bool {
		if selector, ok := n.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok && name.Obj == nil && packages[name.Name] != "" {
				imports[packages[name.Name]] = true
			}
		}
		return true
	})
	b.Imports = slices.Sorted(maps.Keys(imports))
	for _, p := range b.Imports {
		b.Source = fmt.Sprintf("import %q\n%s", p, b.Source)
	}
	return nil
}

// Compile builds the blocks in one run of the go command, with each page as a package of
// the module that holds the current directory. It writes nothing there.
func Compile(t *testing.T, blocks []Block) {
	t.Helper()
	require.NotEmpty(t, blocks)
	scratch, overlay, dirs := t.TempDir(), map[string]string{}, map[string]bool{}
	for i, b := range blocks {
		dir, file := "./manual/"+strings.TrimSuffix(filepath.Base(b.Page), ".md"), filepath.Join(scratch, fmt.Sprint(i, ".go"))
		require.NoError(t, os.WriteFile(file, []byte("package page\n"+b.Source), 0o600))
		overlay[fmt.Sprintf("%s/line%d.go", dir, b.Line)], dirs[dir] = file, true
	}
	text, err := json.Marshal(struct{ Replace map[string]string }{overlay})
	require.NoError(t, err)
	overlayFile := filepath.Join(scratch, "overlay.json")
	require.NoError(t, os.WriteFile(overlayFile, text, 0o600))
	args := append([]string{"build", "-overlay", overlayFile}, slices.Sorted(maps.Keys(dirs))...)
	out, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}
