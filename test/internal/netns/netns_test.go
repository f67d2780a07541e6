package netns

import (
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

func TestACutDropsOnlyItsOwnLinks(t *testing.T) {
	if !Isolated() {
		Isolate(t)
		return
	}
	const hub, other = "10.0.0.100", "10.0.0.200"
	network := NewNetwork(t, hub, other)
	host := network.AddHost("10.0.0.1")
	l, err := net.Listen("tcp", ":0")
	require.NoError(t, err)
	defer l.Close()
	port := l.Addr().(*net.TCPAddr).Port
	dial := func(addr, seconds string) error {
		_, err := proc.Run(host.Command("timeout", seconds, "bash", "-c", ": </dev/tcp/"+addr+"/"+strconv.Itoa(port)))
		return err
	}
	for _, link := range []Link{{From: host.Addr, To: hub}, {From: hub, To: host.Addr}, {host.Addr, hub, port}} {
		mend, err := network.Cut(link, Link{other, host.Addr, port})
		require.NoError(t, err)
		require.Error(t, dial(hub, "0.2"), "%v", link)
		require.NoError(t, dial(other, "60"), "%v", link)
		require.NoError(t, network.CheckCut(link))
		require.NoError(t, mend())
		require.Eventually(t, func() bool { return network.CheckCut(link) != nil }, proc.Patience, time.Millisecond, "%v", link)
		require.NoError(t, dial(hub, "60"), "%v", link)
	}
}

func TestAFullDiskRefusesWrites(t *testing.T) {
	if !Isolated() {
		Isolate(t)
		return
	}
	disk := NewDisk(t, filepath.Join(t.TempDir(), "disk"))
	write := func(name string) error { return os.WriteFile(filepath.Join(disk.Dir, name), []byte("x"), 0o600) }
	require.NoError(t, write("before"))
	require.NoError(t, disk.Fill())
	require.ErrorIs(t, write("during"), syscall.ENOSPC)
	require.NoError(t, disk.Leave(1<<20))
	free, err := disk.Free()
	require.NoError(t, err)
	require.EqualValues(t, 1<<20, free)
	require.NoError(t, disk.MakeRoom())
	require.NoError(t, write("after"))
}
