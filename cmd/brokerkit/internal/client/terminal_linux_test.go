package client_test

import (
	"bufio"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func TestATerminalGetsEscapes(t *testing.T) {
	sh, _ := start(t, 1)
	sh.feed("k\x1b[2J:é\u009b\r\xff", "produce t --format exact -k :").OK(t)

	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer screen.Close()
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	defer terminal.Close()

	root := newRoot()
	root.SetArgs([]string{"consume", "t", "-k", ":", "-b", sh.brokers})
	root.SetOut(terminal)
	require.Equal(t, cli.OK, cli.Execute(t.Context(), root))
	line, err := bufio.NewReader(screen).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, `k\x1b[2J:é\u009b\r\xff`+"\r\n", line)
}
