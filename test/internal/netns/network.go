package netns

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A Network is one bridge, in the test's namespace. Its addresses share a /24.
type Network struct {
	t     testing.TB
	hosts map[string]Host // by address
	cuts  atomic.Int64
}

// NewNetwork makes the process's one network, on which it has the given addresses. Its
// own connections to hosts come from the first.
func NewNetwork(t testing.TB, addrs ...string) *Network {
	t.Helper()
	requireIsolated(t)
	// Unless it is given an address, a bridge takes another as ports are added.
	lines := []string{"link set lo up", "link add name hub address 02:00:00:00:00:01 type bridge", "link set hub up"}
	for _, addr := range addrs {
		lines = append(lines, "addr add "+addr+"/24 dev hub")
	}
	if err := script(exec.Command("ip", "-batch", "-"), lines...); err != nil {
		t.Fatal(err)
	}
	return &Network{t: t, hosts: map[string]Host{}}
}

// A Host is a network namespace with one address.
type Host struct {
	Addr      string
	namespace string // a path to it
}

// AddHost joins a new host to the network, for the length of the test.
func (n *Network) AddHost(addr string) Host {
	n.t.Helper()
	namespace, err := newNamespace()
	if err != nil {
		n.t.Fatalf("cannot make a network namespace: %v", err)
	}
	n.t.Cleanup(func() { namespace.Close() })
	h := Host{addr, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}
	n.hosts[addr] = h
	err = script(exec.Command("ip", "-batch", "-"),
		fmt.Sprintf("link add name host%d type veth peer name eth0 netns %s", len(n.hosts), h.namespace),
		fmt.Sprintf("link set host%d master hub up", len(n.hosts)))
	if err == nil {
		err = script(h.Command("ip", "-batch", "-"), "link set lo up", "addr add "+addr+"/24 dev eth0", "link set eth0 up")
	}
	if err != nil {
		n.t.Fatal(err)
	}
	return h
}

// newNamespace returns a file that keeps a new network namespace alive.
func newNamespace() (f *os.File, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that no other goroutine runs in the namespace
		if err = syscall.Unshare(syscall.CLONE_NEWNET); err == nil {
			f, err = os.Open("/proc/thread-self/ns/net")
		}
	}()
	<-done
	return f, err
}

// Command returns a command that runs on the host. Its process is the program itself.
func (h Host) Command(program string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{"--net=" + h.namespace, program}, args...)...)
}

// A Link is the packets from one address to another.
type Link struct {
	From, To string
	// Port, unless zero, narrows it to those for one TCP port. Connections that To
	// opens are then unharmed.
	Port int
}

// Cut silently drops the links' packets until mend is called. Cuts may overlap.
func (n *Network) Cut(links ...Link) (mend func() error, err error) {
	table := fmt.Sprint("bridge cut", n.cuts.Add(1))
	lines := []string{"add table " + table}
	for _, hook := range []string{"prerouting", "output"} {
		lines = append(lines, fmt.Sprintf("add chain %s on_%s { type filter hook %[2]s priority 0; }", table, hook))
		for _, l := range links {
			match := fmt.Sprintf("ip saddr %s ip daddr %s", l.From, l.To)
			if l.Port != 0 {
				match += fmt.Sprint(" tcp dport ", l.Port)
			}
			lines = append(lines, fmt.Sprintf("add rule %s on_%s %s drop", table, hook, match))
		}
	}
	nft := func(lines ...string) error { return script(exec.Command("nft", "-f", "-"), lines...) }
	return func() error { return nft("delete table " + table) }, nft(lines...)
}

// CheckCut tries to connect over a link, and returns an error if anything answers, even to refuse.
func (n *Network) CheckCut(l Link) error {
	const silence, anyPort = 100 * time.Millisecond, 1
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that no other goroutine runs in the namespace
		if err := n.enter(l.From); err != nil {
			result <- err
			return
		}
		dialer := net.Dialer{Timeout: silence, LocalAddr: &net.TCPAddr{IP: net.ParseIP(l.From)}}
		conn, err := dialer.Dial("tcp", net.JoinHostPort(l.To, fmt.Sprint(cmp.Or(l.Port, anyPort))))
		if err == nil {
			conn.Close()
		}
		if err == nil || errors.Is(err, syscall.ECONNREFUSED) {
			result <- fmt.Errorf("the link %v is not cut", l)
			return
		}
		result <- nil
	}()
	return <-result
}

// enter moves the calling thread to the host with that address, unless it is the test's own.
func (n *Network) enter(addr string) error {
	host, ok := n.hosts[addr]
	if !ok {
		return nil
	}
	namespace, err := os.Open(host.namespace)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
}
