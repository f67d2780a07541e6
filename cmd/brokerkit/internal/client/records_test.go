package client_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestPipedBytesAreExact(t *testing.T) {
	sh, _ := start(t, 1)
	const lines = "\uFEFFa\r\n\n\x1b[2J\x00\xff \n"
	require.Equal(t, "lines: produced 3 records\n", sh.feed(lines, "produce lines --format exact --compression zstd").OK(t))
	require.Equal(t, lines, sh.ok("consume lines"))
	require.JSONEq(t, `{"topic":"whole","records":2}`, sh.ok("produce whole --format whole --json", file(t, lines), file(t, "")))
	require.Equal(t, lines, sh.ok("consume whole --raw"))
}

func TestTextIsReadAsPeopleSaveIt(t *testing.T) {
	sh, _ := start(t, 1)
	for i, saved := range []string{
		"a\té\nb\t\n", "\uFEFFa\té\r\n\r\nb\t", "a\té\rb\t\r  \r",
		"\xff\xfea\x00\t\x00\xe9\x00\r\x00\n\x00b\x00\t\x00",
	} {
		sh.feed(saved, fmt.Sprint(`produce -k \t t`, i)).OK(t)
		require.Equal(t, "a=é\nb=\n", sh.ok(fmt.Sprint("consume -k = t", i)), "%q", saved)
	}
	sh.feed("a\n\n \nb\n\n", "produce blanks").OK(t)
	require.Equal(t, "a\nb\n", sh.ok("consume blanks"))
}

func TestJSONGoesRound(t *testing.T) {
	sh, _ := start(t, 1)
	sh.ok("topics create t -p 2")
	const records = `{"topic":"t","partition":1,"offset":0,"timestamp":1700000000000,"key":null,"value":"","headers":[{"key":"h","value":null},{"key":"h","value_base64":"/w=="}]}
{"topic":"t","partition":1,"offset":1,"timestamp":1700000001000,"key":"","value":null}
{"topic":"t","partition":1,"offset":2,"timestamp":1700000002000,"key_base64":"/gA=","value":"é\u001b\u009b"}
`
	sh.feed(records, "produce t --format json").OK(t)
	require.Equal(t, records, sh.ok("consume t --json"))
	require.Equal(t, "\né\x1b\u009b\n", sh.ok("consume t --from 2023-11-14T22:13:21Z"))
	sh.feed(`{"value": {"n": 1}}`, "produce t:0 --format json -H a=b").OK(t)
	require.Contains(t, sh.ok("consume t:0 --json"), `"value":"{\"n\": 1}","headers":[{"key":"a","value":"b"}]`)
}

func TestKeysGoWhereKafkaPutsThem(t *testing.T) {
	sh, c := start(t, 1)
	sh.ok("topics create t -p 7")
	var input strings.Builder
	for i := range 200 {
		fmt.Fprintf(&input, "key-%d:v\n", i)
	}
	sh.feed(input.String(), "produce t -k :").OK(t)
	for p, records := range c.Read("t") {
		require.NotEmpty(t, records)
		for _, r := range records {
			require.EqualValues(t, p, record.Partition(r.Key, 7))
		}
	}
	require.Equal(t, 200, strings.Count(sh.ok("consume t"), "\n"))
}

func TestBadInputNamesItsLine(t *testing.T) {
	sh, _ := start(t, 1)
	sh.feed("a:1\nb\nc:3\n", "produce t -k :").Fails(t, cli.Usage, `standard input:2: it has no key separator ":"; 1 of 1 record sent had been acknowledged`)
	require.Equal(t, "1\n", sh.ok("consume t"))
	for line, words := range map[string]string{
		`{"key":"k"}`:                          `it has no "value"`,
		`{"value":"v","vaule":1}`:              `it has the unknown field "vaule"`,
		`{"value":"v","partition":"0"}`:        `"partition" must be a whole number`,
		`{"value":"v","timestamp":1700000000}`: "the timestamp 1700000000 looks like seconds",
		`{"value":"v"} {"value":"w"}`:          "more follows",
		`["v"]`:                                "it is a JSON array",
		"{\"value\":\"\xe9\"}":                 "it is not UTF-8",
		"v\x00":                                "it has a zero byte",
	} {
		sh.feed(line, "produce t --format json").Fails(t, cli.Usage, "input:1: "+words)
	}
	sh.run("produce t", filepath.Join(t.TempDir(), "missing")).Fails(t, cli.Usage, "missing")
	sh.feed("v", "produce t:1").Fails(t, cli.Failed, "no partition 1")
	large := strings.Repeat("x", 2<<20)
	sh.feed(large, "produce t").Fails(t, cli.Failed, "larger than the topic's max.message.bytes")
	sh.ok("topics alter t --set max.message.bytes=3000000")
	sh.feed(large, "produce t").OK(t)
}

func TestProduceAndConsumeGiveUp(t *testing.T) {
	sh, c := start(t, 1)
	sh.feed("v", "produce t").OK(t)
	c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Produce}, Error: kerr.NotEnoughReplicas})
	sh.feed("v", "produce t --timeout 1s").Fails(t, cli.Unreachable, "0 of 1 record")
	c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Fetch}, Disconnect: true})
	sh.run("consume t --timeout 1s").Fails(t, cli.Unreachable, "t-0 is not read to its end")
}

func TestWhereConsumeStartsAndStops(t *testing.T) {
	sh, _ := start(t, 1)
	sh.feed("0\n1\n2\n3\n", "produce t").OK(t)
	for flags, want := range map[string]string{
		"--from 2": "23", "--from -1": "3", "--from -9": "0123", "--from latest": "", "--from 4": "", "--from 1h": "0123", "-n 2": "01", "-n 9": "0123", "-f -n 4": "0123",
	} {
		require.Equal(t, want, sh.ok("consume t --raw "+flags), flags)
	}
	sh.run("consume t --from 5").Fails(t, cli.Failed, "runs from 0 to 4")
	sh.run("consume t --from soon").Fails(t, cli.Usage, "must be earliest, latest")
	sh.run("consume missing").Fails(t, cli.Failed, "topic missing: it does not exist")
}

func TestFollowPrintsEachRecordAsItComes(t *testing.T) {
	sh, _ := start(t, 1)
	sh.ok("topics create t")
	ctx, interrupt := context.WithCancel(t.Context())
	r, w := io.Pipe()
	root, code := newRoot(), make(chan cli.Code)
	root.SetArgs([]string{"consume", "t", "-f", "-g", "g", "-b", sh.brokers})
	root.SetOut(w)
	go func() { code <- cli.Execute(ctx, root) }()
	lines := bufio.NewScanner(r)
	for _, value := range []string{"one", "two"} {
		sh.feed(value, "produce t").OK(t)
		require.True(t, lines.Scan())
		require.Equal(t, value, lines.Text())
	}
	interrupt()
	require.Equal(t, cli.OK, <-code)
	require.Contains(t, sh.ok("groups describe g"), "State: Empty\tMembers: 0\tAssignor: -\tCoordinator: 1\tLag: 0")
}

// A repair leaves offsets at the end that no record will ever have.
func TestConsumeEndsThoughTheLastOffsetIsEmpty(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"}
	b, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	for _, value := range []string{"kept", "lost"} {
		_, err := b.Produce(t.Context(), "t", broker.Record{Value: []byte(value), Time: time.Now()})
		require.NoError(t, err)
	}
	require.NoError(t, b.Close())
	segment := filepath.Join(cfg.Dir, "t-0", fmt.Sprintf("%020d.log", 0))
	data, err := os.ReadFile(segment)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(segment, []byte(strings.Replace(string(data), "lost", "LOST", 1)), 0o600))
	_, err = log.Repair(filepath.Dir(segment), log.Options{})
	require.NoError(t, err)

	b, err = broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	defer b.Close()
	require.Equal(t, "kept\n", shell{t, b.Addr()}.ok("consume t"))
}
