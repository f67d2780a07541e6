package conformance

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

var kafkaOnly = flag.Bool("kafka-only", false, "print Kafka's answers instead of comparing brokerkit's with them")

const maxGroupSize = 5

// sharedSettings are given to both brokers.
var sharedSettings = map[string]string{
	"group.max.size":               strconv.Itoa(maxGroupSize),
	"group.min.session.timeout.ms": "100",
	"offsets.topic.num.partitions": "3",

	"group.consumer.max.size":               strconv.Itoa(maxGroupSize),
	"group.consumer.assignment.interval.ms": "0",
	"group.share.max.size":                  strconv.Itoa(maxGroupSize),
	"group.share.assignment.interval.ms":    "0",

	"transaction.state.log.num.partitions": "3",

	"share.coordinator.state.topic.num.partitions":     "3",
	"share.coordinator.state.topic.replication.factor": "1",
	"share.coordinator.state.topic.min.isr":            "1",
}

// A target is a broker that scripts are played against.
type target struct {
	name, addr string
}

type versionRange struct{ min, max int16 }

// These are set before any test runs.
var (
	reference = &target{name: "Kafka"}
	subject   = &target{name: "brokerkit"}
	// advertised holds the versions to compare.
	advertised = map[kmsg.Key]versionRange{}
)

func TestMain(m *testing.M) {
	// Scripts spend their time waiting, so run more of them than there are cores.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	flag.Parse()
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	if flag.Lookup("test.run").Value.String() == "^$" {
		return nil // only benchmarks are wanted, and there are none here
	}
	dir, err := os.MkdirTemp("", "conformance")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	settings := maps.Clone(sharedSettings)
	settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = "100"
	k, err := kafka.Launch(dir, kafka.Config{Settings: settings})
	if err != nil {
		return err
	}
	defer k.Kill()
	reference.addr = k.Addr
	if *kafkaOnly {
		return runScripts(m, reference)
	}

	addr, process, err := serve.Launch(serve.Config{Dir: filepath.Join(dir, "brokerkit"), ID: kafka.NodeID, Settings: sharedSettings})
	if err != nil {
		return err
	}
	defer process.Kill()
	subject.addr = addr
	if err := runScripts(m, subject); err != nil {
		return fmt.Errorf("%w\n%s", err, process.Report())
	}
	return nil
}

func runScripts(m *testing.M, advertiser *target) error {
	if err := readAdvertised(advertiser); err != nil {
		return err
	}
	if m.Run() != 0 {
		return errors.New("scripts failed")
	}
	for _, filter := range []string{"test.run", "test.skip", "test.list"} {
		if flag.Lookup(filter).Value.String() != "" {
			return nil
		}
	}
	if *kafkaOnly {
		return nil
	}
	return compared.checkComplete()
}

func readAdvertised(from *target) error {
	conn, err := wire.Dial(from.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	resp, err := conn.Do(kmsg.NewPtrApiVersionsRequest())
	if err != nil {
		return err
	}
	for _, api := range resp.(*kmsg.ApiVersionsResponse).ApiKeys {
		advertised[kmsg.Key(api.ApiKey)] = versionRange{api.MinVersion, api.MaxVersion}
	}
	return nil
}
