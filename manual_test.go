package brokerkit_test

import (
	"slices"
	"testing"

	"github.com/brokerkit/brokerkit/internal/snippets"
)

// Those that need sarama, which this module must not depend on, are compiled in test/install.
func TestTheManualsSnippetsCompile(t *testing.T) {
	snippets.Compile(t, slices.DeleteFunc(snippets.Read(t, "."), func(b snippets.Block) bool {
		return slices.Contains(b.Imports, snippets.Sarama)
	}))
}
