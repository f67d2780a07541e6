// Quickstart writes a file's lines to an embedded broker, kills the program that
// holds it, starts the broker again and reads every line back.
//
//	go run ./examples/quickstart [FILE]
//
// The file defaults to the Go installation's net/http/server.go.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
)

const topic = "lines"

func main() {
	log.SetFlags(0)
	writeTo := flag.String("write-to", "", "be the program that writes to this directory and is then killed")
	flag.Parse()
	if err := run(*writeTo, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(writeTo, file string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	if file == "" {
		root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
		if err != nil {
			return fmt.Errorf("name a file to write, since Go's own cannot be found: %w", err)
		}
		file = filepath.Join(strings.TrimSpace(string(root)), "src", "net", "http", "server.go")
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	lines := slices.Collect(bytes.Lines(text))
	if writeTo != "" {
		return write(ctx, writeTo, lines)
	}

	dir, err := os.MkdirTemp("", "brokerkit-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := writeAndKill(ctx, dir, file); err != nil {
		return err
	}
	return read(ctx, dir, lines)
}

// write starts a broker and produces to it with an ordinary Kafka client.
func write(ctx context.Context, dir string, lines [][]byte) error {
	b, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer b.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer client.Close()

	var records []*kgo.Record
	for _, line := range lines {
		records = append(records, &kgo.Record{Topic: topic, Value: line})
	}
	if err := client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return err
	}
	fmt.Printf("wrote %d lines to the broker at %s\n", len(lines), b.Addr())
	_, err = io.Copy(io.Discard, os.Stdin) // until killed, or the parent is gone
	return err
}

// writeAndKill runs write in another process, and kills that with its broker still open.
func writeAndKill(ctx context.Context, dir, file string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	writer := exec.CommandContext(ctx, self, "-write-to", dir, "--", file)
	writer.Stderr = os.Stderr
	_, stdinErr := writer.StdinPipe()
	stdout, stdoutErr := writer.StdoutPipe()
	if err := errors.Join(stdinErr, stdoutErr, writer.Start()); err != nil {
		return err
	}
	report, err := bufio.NewReader(stdout).ReadString('\n')
	_ = writer.Process.Kill()
	if exit := writer.Wait(); err != nil {
		return fmt.Errorf("the writer failed: %w", exit)
	}
	fmt.Print(report)
	fmt.Println("killed the program")
	return nil
}

// read starts a broker on what the killed one left, and consumes from it over TCP.
func read(ctx context.Context, dir string, want [][]byte) error {
	b, err := broker.Start(ctx, broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer b.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.ConsumeTopics(topic))
	if err != nil {
		return err
	}
	defer client.Close()

	var got [][]byte
	for len(got) < len(want) {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d of %d lines: %w", len(got), len(want), err)
		}
		fetches.EachRecord(func(r *kgo.Record) { got = append(got, r.Value) })
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		return errors.New("the lines read differ from those written")
	}
	if err := b.Close(); err != nil { // which also settles the counts
		return err
	}
	stats := b.Stats()
	fmt.Printf("restarted it and read all %d lines back: %d bytes by sendfile, %d copied\n", len(got), stats.SendfileBytes, stats.CopiedBytes)
	return nil
}
