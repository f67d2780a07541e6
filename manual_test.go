package brokerkit_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/snippets"
)

func TestTheManualsSnippetsCompile(t *testing.T) {
	snippets.Compile(t, snippets.Read(t, "."))
}

func TestTheTestsThatTheManualNamesExist(t *testing.T) {
	var named []string
	defined := map[string]bool{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		isPage := filepath.Ext(path) == ".md"
		if err != nil || !isPage && filepath.Ext(path) != ".go" {
			return err
		}
		text, err := os.ReadFile(path)
		pattern := definition
		if isPage {
			pattern = mention
		}
		for _, match := range pattern.FindAllSubmatch(text, -1) {
			if isPage {
				named = append(named, string(match[1]))
			} else {
				defined[filepath.Base(filepath.Dir(path))+"."+string(match[1])] = true
			}
		}
		return err
	}))
	require.NotEmpty(t, named)
	for _, name := range named {
		require.True(t, defined[name], name)
	}
}

var (
	mention    = regexp.MustCompile("`([a-z]+\\.(?:Test|Fuzz)[A-Z]\\w+)`")
	definition = regexp.MustCompile(`(?m)^func ((?:Test|Fuzz)\w+)\(`)
)
