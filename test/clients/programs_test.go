package clients

import (
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// feed runs cmd with one line of input for each value.
func feed(t *testing.T, cmd *exec.Cmd, prefix string, values []string) {
	t.Helper()
	cmd.Stdin = strings.NewReader(prefix + strings.Join(values, "\n"+prefix) + "\n")
	proc.MustRun(t, cmd)
}

func lines(out string) []string { return strings.Split(strings.TrimSuffix(out, "\n"), "\n") }

func kcat(addr string, args ...string) *exec.Cmd {
	return exec.Command("kcat", append([]string{"-b", addr, "-t", topic, "-p", strconv.Itoa(partition)}, args...)...)
}

func writeKcat(t *testing.T, addr string, codec int, values []string) {
	feed(t, kcat(addr, "-P", "-X", "compression.codec="+codecs[codec], "-k", key, "-H", header+"=kcat"), "", values)
}

func readKcat(t *testing.T, addr string, n int) []string {
	out := proc.MustRun(t, kcat(addr, "-C", "-o", "beginning", "-c", strconv.Itoa(n), "-f", `%o\t%h\t%k\t%s\n`))
	return lines(strings.ReplaceAll(out, "\t"+header+"=", "\t"+header+":"))
}

func writeJava(t *testing.T, addr string, codec int, values []string) {
	cmd := kafka.Command(t, kafka.ConsoleProducer, "--bootstrap-server", addr, "--topic", topic, "--compression-codec", codecs[codec],
		"--reader-property", "parse.key=true", "--reader-property", "parse.headers=true")
	feed(t, cmd, header+":java\t"+key+"\t", values)
}

func readJava(t *testing.T, addr string, n int) []string {
	out := kafka.Run(t, kafka.ConsoleConsumer, "--bootstrap-server", addr, "--topic", topic,
		"--partition", strconv.Itoa(partition), "--offset", "earliest", "--max-messages", strconv.Itoa(n),
		"--formatter-property", "print.offset=true", "--formatter-property", "print.headers=true", "--formatter-property", "print.key=true")
	return lines(strings.ReplaceAll(out, "Offset:", ""))
}
