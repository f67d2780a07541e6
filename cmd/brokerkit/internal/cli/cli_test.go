package cli_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func ExampleEscape() {
	fmt.Println(cli.Escape("café\x1b[2J\u009b\u202e\xff\n\uFFFD"))
	// Output: café\x1b[2J\u009b\u202e\xff\n�
}

func TestJSONIsSafeAndMeansTheSame(t *testing.T) {
	const text = "é\x1b\x7f\u009b\u202e\U000E0041"
	var out strings.Builder
	require.NoError(t, json.NewEncoder(cli.JSONWriter(&out)).Encode(text))
	require.Equal(t, `"é\u001b\u007f\u009b\u202e\udb40\udc41"`+"\n", out.String())
	var back string
	require.NoError(t, json.Unmarshal([]byte(out.String()), &back))
	require.Equal(t, text, back)
}

func TestReadText(t *testing.T) {
	for _, saved := range []string{"é\n", "é\r\n", "é\r", "\uFEFFé\n", "\xff\xfe\xe9\x00\r\x00\n\x00", "\xfe\xff\x00\xe9\x00\n"} {
		text, err := cli.ReadText(iotest.OneByteReader(strings.NewReader(saved)))
		require.NoError(t, err)
		require.Equal(t, "é\n", string(text), "%q", saved)
	}
	_, err := cli.ReadText(strings.NewReader("a\x00\n\x00"))
	require.ErrorContains(t, err, "save it as UTF-8")
}

func TestJoinedErrorsShareALineAndAUsersNewlineIsEscaped(t *testing.T) {
	joined := errors.Join(errors.New("open a\nb"), errors.Join(errors.New("sync"), errors.New("close")))
	root := &cobra.Command{RunE: func(*cobra.Command, []string) error { return fmt.Errorf("log x\ny: %w", joined) }}
	var stderr strings.Builder
	root.SetErr(&stderr)
	root.SetArgs([]string{})
	require.Equal(t, cli.Failed, cli.Execute(t.Context(), root))
	require.Equal(t, `brokerkit: log x\ny: open a\nb; sync; close`+"\n", stderr.String())
}
