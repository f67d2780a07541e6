package kafka

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// The main classes of Kafka's command-line tools.
const (
	ConsoleProducer      = "org.apache.kafka.tools.ConsoleProducer"
	ConsoleConsumer      = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	ConsumerGroupCommand = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	GroupsCommand        = "org.apache.kafka.tools.GroupsCommand"
	TopicCommand         = "org.apache.kafka.tools.TopicCommand"
	DumpLogSegments      = "org.apache.kafka.tools.DumpLogSegments"
)

// lightJVM trades peak speed for a quick start and a small footprint.
var lightJVM = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"}

// LightJVM returns the flags with which this package runs Kafka by default.
func LightJVM() []string { return slices.Clone(lightJVM) }

// Command returns a command that runs main with Kafka on its classpath. main is
// a class name or the path of a .java file. Start it with package proc.
func Command(t testing.TB, main string, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := java(lightJVM, main, args...)
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}

// Run runs [Command] to its end and returns its standard output. Any exit
// status but zero fails the test.
func Run(t testing.TB, main string, args ...string) string {
	t.Helper()
	return proc.MustRun(t, Command(t, main, args...))
}

// StreamsCommand is [Command] with Kafka Streams on the classpath too.
func StreamsCommand(t testing.TB, main string, args ...string) *exec.Cmd {
	t.Helper()
	cmd, err := javaWith([]string{"kafka", "streams"}, lightJVM, main, args...)
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}

func java(flags []string, main string, args ...string) (*exec.Cmd, error) {
	return javaWith([]string{"kafka"}, flags, main, args...)
}

// javaWith puts the jars of each of test/run's downloads on the classpath.
func javaWith(downloads, flags []string, main string, args ...string) (*exec.Cmd, error) {
	var classpath []string
	for _, name := range downloads {
		// test/run writes the pom once the jars beside it are complete.
		pom, err := peer.Path(name, "pom.xml")
		if err != nil {
			return nil, err
		}
		classpath = append(classpath, filepath.Join(filepath.Dir(pom), "libs", "*"))
	}
	common := []string{
		"-cp", strings.Join(classpath, string(filepath.ListSeparator)),
		"-Djava.net.preferIPv4Stack=true",
		"-Dfile.encoding=UTF-8",
		// Kafka's own messages go to standard error, clear of a tool's output.
		"-Dlog4j2.loggerContextFactory=org.apache.logging.log4j.simple.SimpleLoggerContextFactory",
		"-Dlog4j2.simplelogLevel=WARN",
		"-Dlog4j2.disable.jmx=true",
	}
	return exec.Command("java", slices.Concat(common, flags, []string{main}, args)...), nil
}
