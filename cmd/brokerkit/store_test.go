package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/testing/growtest"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

// storeCommand runs brokerkit store, and returns what it printed.
func storeCommand(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetArgs(append([]string{"store"}, args...))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func mustStoreCommand(t *testing.T, args ...string) string {
	t.Helper()
	out, err := storeCommand(t, args...)
	require.NoError(t, err)
	return out
}

// runUntilStopped runs brokerkit until the test ends or stop is called.
func runUntilStopped(t *testing.T, args ...string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	root, result := newRoot(), make(chan error)
	root.SetArgs(args)
	root.SetErr(t.Output())
	go func() { result <- root.ExecuteContext(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-result)
	})
	t.Cleanup(stop)
	return stop
}

var (
	firstUnusedPort = 12000 + rand.Int32N(7000) // below those that outgoing connections take
	unusedPorts     atomic.Int32
)

func unusedAddr(t *testing.T) (addr string) {
	require.Eventually(t, func() bool {
		addr = fmt.Sprint("127.0.0.1:", firstUnusedPort+unusedPorts.Add(1))
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", addr)
		return err == nil && l.Close() == nil
	}, time.Minute, time.Millisecond)
	return addr
}

// The steps are those of docs/stores.md.
func TestALoneBrokerGrowsIntoARaftCluster(t *testing.T) {
	t.Parallel()
	var dirs, addrs, voters []string
	for id := 1; id <= 3; id++ {
		dirs, addrs = append(dirs, t.TempDir()), append(addrs, unusedAddr(t))
		voters = append(voters, fmt.Sprintf("%d@%s", id, unusedAddr(t)))
	}
	serve := func(id int, args ...string) (stop func()) {
		for name, value := range growtest.Settings() {
			args = append(args, "--set", name+"="+value)
		}
		stop = runUntilStopped(t, append([]string{"serve", "--id", fmt.Sprint(id), "--dir", dirs[id-1], "--listen", addrs[id-1]}, args...)...)
		require.Eventually(t, func() bool {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", addrs[id-1])
			return err == nil && conn.Close() == nil
		}, time.Minute, 10*time.Millisecond)
		return stop
	}
	file := filepath.Join(dirs[0], "metadata.db")
	copying := []string{"copy", file, "raft://" + voters[0], "--dir", dirs[0], "--id", "1"}

	stop := serve(1)
	growtest.Fill(t, addrs[0])
	require.NotContains(t, clitest.Run(t.Context(), newRoot(), "", "status", "--json", "-b", addrs[0]).Stdout, `"check":"store"`)
	_, err := storeCommand(t, copying...)
	require.ErrorContains(t, err, "in use by another broker")
	stop()
	for range 2 {
		require.Contains(t, mustStoreCommand(t, copying...), "Copied")
	}
	require.NoError(t, os.Rename(file, file+".old"))

	store := "raft://" + strings.Join(voters, ",")
	stop = serve(1, "--store", store)
	stop2, stop3 := serve(2, "--store", store), serve(3, "--store", store)
	require.Contains(t, mustStoreCommand(t, "voters", "add", store, voters[1], "--json"), `"leader"`)
	require.Equal(t, 2, strings.Count(mustStoreCommand(t, "voters", "add", store, voters[2]), "follower  true"))
	growtest.Spread(t, addrs...)
	stop()
	growtest.Verify(t, addrs[1:]...)
	status := clitest.Run(t.Context(), newRoot(), "", "status", "-b", addrs[1])
	require.Equal(t, cli.Unhealthy, status.Code)
	require.Regexp(t, `(?m)^1 +- +- +down +unreachable `, status.Stdout)
	require.Contains(t, status.Stdout, " leader ")

	_, err = storeCommand(t, "copy", store, filepath.Join(t.TempDir(), "copy.db"))
	require.ErrorContains(t, err, "it has live brokers (2, 3)")
	mustStoreCommand(t, "voters", "remove", store, "1")
	mustStoreCommand(t, "voters", "remove", store, "2") // so that the last to stop has a quorum
	stop2()
	stop3()
}

func TestVotersWithoutBrokersOverTLS(t *testing.T) {
	t.Parallel()
	authority := testcert.New(t)
	identity := authority.Issue("voter")
	options := url.Values{"cert": {identity.File}, "key": {identity.File}, "ca": {authority.File}}
	first, second := unusedAddr(t), unusedAddr(t)
	plain := "raft://0@" + first + ",1@" + second
	store := plain + "?" + options.Encode()
	runUntilStopped(t, "store", "run", store+"&listen="+first, "--dir", t.TempDir())
	runUntilStopped(t, "store", "run", store+"&election-timeout=1s", "--dir", t.TempDir(), "--id", "1")

	require.Regexp(t, `^ID +ADDRESS +ROLE +REACHABLE +RAFT ID\n0 +`+first+` +\w+ +true +0-\w+\n1 +`+second+` +\w+ +true +1-\w+\n$`,
		mustStoreCommand(t, "voters", store))
	_, err := storeCommand(t, "voters", plain, "--timeout", "2s")
	require.ErrorContains(t, err, "both sides or neither use TLS")
	require.ErrorContains(t, err, "give a broker's properties file with --config")
}

func TestStoreCommandsSayWhatIsWrong(t *testing.T) {
	dir, store := t.TempDir(), "raft://1@"+unusedAddr(t)
	missing := filepath.Join(dir, "missing.db")
	for want, args := range map[string][]string{
		`unknown command "cop"`:               {"cop"},
		"is not raft://ID@HOST:PORT":          {"voters", "zk://" + unusedAddr(t)},
		"is not ID@HOST:PORT":                 {"voters", "raft://" + unusedAddr(t)},
		"needs a HOST:PORT":                   {"voters", store + "/root"},
		`"tls" is not one of listen`:          {"voters", store + "?tls=1"},
		"election-timeout: time: missing":     {"voters", store + "?election-timeout=5"},
		"TLS needs all of cert, key and ca":   {"voters", store + "?ca="},
		"cert and key: open":                  {"voters", store + "?ca=x&key=x&cert=" + url.QueryEscape(missing)},
		`"two" is not a voter's id`:           {"voters", "remove", store, "two"},
		"add one at a time":                   {"voters", "add", store, "2@b.invalid:1,3@c.invalid:1"},
		"no quorum of voters is reachable":    {"voters", store, "--timeout", "300ms"},
		"give --dir":                          {"run", store},
		"--id is 0, and the store lists no":   {"run", store, "--dir", dir},
		"--dir makes this command a voter of": {"copy", missing, missing, "--dir", dir},
		"is a directory":                      {"copy", dir, store},
		missing:                               {"copy", missing, store},
	} {
		_, err := storeCommand(t, args...)
		require.ErrorContains(t, err, want)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
