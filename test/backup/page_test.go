package backup

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// section returns the two shell blocks under a heading of the page.
func section(t *testing.T, heading string) (first, second string) {
	t.Helper()
	page, err := os.ReadFile("../../docs/backup.md")
	require.NoError(t, err)
	_, text, found := strings.Cut(string(page), "\n## "+heading+"\n")
	require.True(t, found, "the page has no heading %q", heading)
	text, _, _ = strings.Cut(text, "\n## ")
	blocks := shellBlock.FindAllStringSubmatch(text, -1)
	require.Len(t, blocks, 2)
	return blocks[0][1], blocks[1][1]
}

// A shell is an operator's terminal. Its directory holds broker 1's, as "data".
type shell struct {
	t       *testing.T
	dir     string
	brokers string
}

func (s *shell) command(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-euc", script)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(),
		"PATH="+filepath.Dir(serve.Binary(s.t))+string(os.PathListSeparator)+os.Getenv("PATH"),
		"BROKERKIT_BROKERS="+s.brokers)
	return cmd
}

func (s *shell) run(script string) string {
	s.t.Helper()
	return proc.MustRun(s.t, s.command(script))
}
