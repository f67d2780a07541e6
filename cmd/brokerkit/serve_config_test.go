package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/settings"
)

func run(t *testing.T, args ...string) clitest.Result {
	return clitest.Run(t.Context(), newRoot(), "", args...)
}

// check runs serve --check on a file with the given contents.
func check(t *testing.T, contents string, args ...string) clitest.Result {
	path := filepath.Join(t.TempDir(), "серверные.properties")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return run(t, append([]string{"serve", path, "--check", "--json"}, args...)...)
}

type checked struct {
	ID                                  int
	Dir, Listen, Advertise, Rack, Store string
	Settings                            map[string]string
}

func understand(t *testing.T, contents string, args ...string) checked {
	t.Helper()
	return clitest.Decode[checked](t, check(t, contents, args...).OK(t))
}

func sample(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("testdata", name+".properties"))
	require.NoError(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestFilesWrittenForKafka(t *testing.T) {
	three := understand(t, sample(t, "kafka3"))
	require.Equal(t, "zk://localhost:2181/orders", three.Store)
	require.Equal(t, "1", three.Settings["default.replication.factor"])
	require.NotContains(t, understand(t, "log.dir=d\nzookeeper.connect=a:1").Settings, "default.replication.factor")

	four := understand(t, sample(t, "kafka4"))
	require.Equal(t, "604800000", four.Settings["log.retention.ms"])
	four.Settings = nil
	require.Equal(t, checked{ID: 1, Dir: "/var/lib/kafka/données", Listen: "0.0.0.0:9092", Advertise: "localhost:9092"}, four)
	check(t, sample(t, "kafka4")+"confluent.x=hunter2\nhunter2").Fails(t, cli.OK, "num.network.threads, num.io.threads")
	require.NotContains(t, check(t, sample(t, "kafka4")+"confluent.x=hunter2\nhunter2").Stderr, "hunter2")
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	plain := sample(t, "kafka4")
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plain) }
	latin1, err := charmap.ISO8859_1.NewEncoder().String(plain)
	require.NoError(t, err)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	for name, saved := range map[string]string{
		"CRLF and BOM":   "\uFEFF" + replace("\n", "\r\n"),
		"CR":             replace("\n", "\r"),
		"ISO 8859-1":     latin1,
		"UTF-16":         utf16,
		"spaces":         replace("=", " \t= ", "\n", "  \n\t"),
		"colons":         replace("=", ": "),
		"no separator":   replace("=", " "),
		"continuations":  replace(",", ", \\\r\n    ", "log.dirs", "log.\\\n  dirs") + `num.partitions=2\`,
		"escapes":        replace("é", `\u00E9`, ":", `\:`),
		"case":           replace("=true", "=TRUE"),
		"comments":       replace("####", "! C:\\users\\\n#", "node.id", "# not continued \\\nnode.id"),
		"a repeated key": "num.partitions=many\n" + plain,
	} {
		require.Equal(t, understand(t, plain), understand(t, saved), name)
	}
	require.Equal(t, `C:\kafka 😀`, understand(t, `log.dirs=C\:\\kafka\ \ud83d\ude00`).Dir)
}

func TestFlagsOverrideSetWhichOverridesTheFile(t *testing.T) {
	const file = "node.id=1\nlog.dirs=a,b\nlog.retention.ms=1\nbroker.rack=r"
	got := understand(t, file, "--dir", "d", "--set", "broker.id=2", "--set", "log.retention.hours=1", "--set", "num.io.threads=1", "--rack", "")
	require.Equal(t, checked{ID: 2, Dir: "d", Listen: defaultListen, Settings: map[string]string{"log.retention.ms": "3600000"}}, got)
	require.Zero(t, understand(t, file, "--dir", "d", "--set", "broker.id=2", "--id", "0").ID)
}

func TestMistakesNameTheirLine(t *testing.T) {
	for line, words := range map[string]string{
		"group.consumer.assignors=fair":        `group.consumer.assignors has "fair", which is not one of uniform, range`,
		"num.partitions=0":                     `num.partitions is "0"; it must be a whole number from 1 to`,
		"delete.topic.enable=yes":              `delete.topic.enable is "yes"; it must be true or false`,
		"broker.id=-1":                         `broker.id is "-1"`,
		"broker.id=2":                          "broker.id is 2, and must be the same as node.id",
		"log.dirs=/a,/b":                       `log.dirs is "/a,/b"; it must be one directory`,
		"log.dirs=/a # fast":                   `log.dirs is "/a # fast"; it must be one directory, and a comment`,
		`log.dirs=C:\kafka`:                    "log.dirs has a backslash that would be lost",
		`log.dirs=C:\users`:                    `\u must have four hexadecimal digits`,
		"=1":                                   "the line has no key",
		"min.insync.replica=2":                 "min.insync.replica is not a setting; did you mean min.insync.replicas?",
		"log.cleaner.enable=false":             "log.cleaner.enable is not supported, and without it compaction",
		"listeners=localhost:9092":             `listeners has "localhost:9092"`,
		"process.roles=controller":             "process.roles must include broker",
		"process.roles=broker":                 "process.roles lacks controller",
		"controller.quorum.voters=1@a:1,2@b:1": "controller.quorum.voters lists several controllers",
	} {
		check(t, "log.dirs=\\\r\n d\r\nnode.id=1\r\n"+line).Fails(t, cli.Usage, ".properties:4: "+words)
	}
	require.Regexp(t, `^brokerkit: .*:1: num.partitions .*\nbrokerkit: .*:2: log.roll.ms .*\n$`, check(t, "num.partitions=x\nlog.roll.ms=y").Stderr)
	check(t, "", "--dir", "d", "--set", "confluent.x=1").Fails(t, cli.Usage, "--set: confluent.x is not a setting")
	check(t, "").Fails(t, cli.Usage, "no data directory")
	check(t, "log.dir=d", "--store", "redis://a:1").Fails(t, cli.Usage, "is not zk://")
	check(t, "log.dir=d\nlog.flush.interval.messages=9\nlog.flush.scheduler.interval.ms=1").Fails(t, cli.Usage, "set log.flush.interval.ms")
}

func TestSecurityThatWeCannotGiveIsRefused(t *testing.T) {
	for _, line := range []string{
		"listeners=SSL://127.0.0.1:0",
		"listeners=OUTER://127.0.0.1:0\nlistener.security.protocol.map=OUTER:SASL_PLAINTEXT",
		"authorizer.class.name=com.example.Authorizer",
		"security.inter.broker.protocol=SSL",
		"zookeeper.set.acl=true",
		`sasl.oauthbearer.client.credentials.client.secret=hunter2`,
	} {
		refused := check(t, line, "--dir", "d", "--listen", "127.0.0.1:0")
		require.Equal(t, cli.Usage, refused.Code, line)
		require.NotContains(t, refused.Stderr, "hunter2")
	}
}

// A row of the table that nothing translates would be reported as unknown.
func TestEverySettingOfTheProgramIsTaken(t *testing.T) {
	for _, s := range settings.Program() {
		for _, name := range settings.Names(s.BrokerName) {
			result := check(t, "log.dirs=d\n"+name+"="+s.Default, "--set", "log.dir=d")
			result.OK(t)
			require.Empty(t, result.Stderr, name)
		}
	}
}

func TestJoiningAClusterWithNoIDGivesAWarning(t *testing.T) {
	const clustered, warning = "log.dir=d\nzookeeper.connect=127.0.0.1:1\n", "joins the cluster as broker 0"
	check(t, clustered).Fails(t, cli.OK, warning)
	for _, r := range []clitest.Result{check(t, "log.dir=d"), check(t, clustered, "--id", "0"), check(t, clustered+"broker.id=0")} {
		r.OK(t)
		require.NotContains(t, r.Stderr, warning)
	}
}
