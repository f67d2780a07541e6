package assignors

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheManualHasTheSaramaRecipeThatIsTested(t *testing.T) {
	source, err := os.ReadFile("sarama_recipe_test.go")
	require.NoError(t, err)
	manual, err := os.ReadFile("../../docs/assignors.md")
	require.NoError(t, err)
	_, recipe, found := strings.Cut(string(source), "\n)\n\n")
	require.True(t, found)
	require.Contains(t, string(manual), "```go\n"+recipe+"```\n")
}
