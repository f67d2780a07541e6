// Package netns gives a test a network of hosts, with links to cut and disks to fill.
//
//	func TestSomething(t *testing.T) {
//		if !netns.Isolated() {
//			netns.Isolate(t)
//			return
//		}
//		network := netns.NewNetwork(t, "10.0.0.100")
//		cmd := network.AddHost("10.0.0.1").Command("server")
//	}
//
// Nothing is changed in the machine's own namespaces. The test's have no names, so the
// kernel removes them with their last process, however that ends. It needs Linux,
// iproute2 and nftables, and either root or the right to make a user namespace.
package netns

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// outerVariable tells an isolated process the namespaces that it was started from.
const outerVariable = "BROKERKIT_TEST_OUTER_NAMESPACES"

func namespaces() [2]string {
	network, _ := os.Readlink("/proc/self/ns/net") // empty without namespaces, which Isolate reports
	mounts, _ := os.Readlink("/proc/self/ns/mnt")
	return [2]string{network, mounts}
}

var isolated = func() bool {
	outer, own := strings.Fields(os.Getenv(outerVariable)), namespaces()
	return len(outer) == 2 && outer[0] != own[0] && outer[1] != own[1]
}()

// Isolated reports whether this process was started by [Isolate].
func Isolated() bool { return isolated }

// Isolate runs the test again, with the same flags and then args, in a process with
// new network and mount namespaces. The test fails if that one does.
func Isolate(t *testing.T, args ...string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Args = append(append(cmd.Args, "-test.run", only, "-test.count", "1"), args...)
	outer := namespaces()
	cmd.Env = append(os.Environ(), outerVariable+"="+strings.Join(outer[:], " "),
		"PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	// Package syscall makes the mounts of an unshared namespace private.
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Unshareflags: syscall.CLONE_NEWNS}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	p, err := proc.Start(cmd)
	if err != nil {
		t.Fatalf("cannot make network and mount namespaces, which takes root or leave to make a user namespace: %v", err)
	}
	if <-p.Done(); !cmd.ProcessState.Success() {
		t.Errorf("in its namespaces, the test ended with %v", cmd.ProcessState)
	}
}

func requireIsolated(t testing.TB) {
	t.Helper()
	if !isolated {
		t.Fatal("this would change the machine's own namespaces: call netns.Isolate first")
	}
}

// script gives lines to a program that reads its commands from standard input.
func script(cmd *exec.Cmd, lines ...string) error {
	text := strings.Join(lines, "\n") + "\n"
	cmd.Stdin = strings.NewReader(text)
	if _, err := proc.Run(cmd); err != nil {
		return fmt.Errorf("%w\nits input:\n%s", err, text)
	}
	return nil
}
