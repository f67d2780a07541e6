package clients

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// An interpreter is a process that reads a command on each line, and answers each with a line that
// begins with "ok" or "error".
type interpreter struct {
	process  *proc.Process
	in       io.Writer
	commands int
}

func startInterpreter(t *testing.T, cmd *exec.Cmd) *interpreter {
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	return &interpreter{process: proc.Background(t, cmd), in: in}
}

// do runs a command, and returns the words after "ok".
func (p *interpreter) do(words ...any) ([]string, error) {
	if _, err := fmt.Fprintln(p.in, words...); err != nil {
		return nil, err
	}
	p.commands++
	err := p.process.Await(func() error {
		if strings.Count(p.process.Stdout(), "\n") < p.commands {
			return fmt.Errorf("no answer to %v", words)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	answer := lines(p.process.Stdout())[p.commands-1]
	rest, ok := strings.CutPrefix(answer, "ok")
	if !ok {
		return nil, errors.New(answer)
	}
	return strings.Fields(rest), nil
}
