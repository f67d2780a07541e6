package clients

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A txnProgram is a process that runs a client library's calls. It reads a command on each line,
// and answers each with a line that begins with "ok" or "error". Producers are numbered from 0.
//
//	start ADDR NAME
//	begin PRODUCER
//	send PRODUCER TOPIC PARTITIONS VALUE
//	offset PRODUCER GROUP TOPIC OFFSET
//	commit PRODUCER
//	abort PRODUCER
//	read ADDR TOPIC PARTITION LAST       answers with the committed values, through LAST
type txnProgram struct {
	process             *proc.Process
	in                  io.Writer
	commands, producers int
}

func startJava(t *testing.T) *txnProgram {
	return startTxnProgram(t, kafka.Command(t, "testdata/Transact.java"))
}

func startLibrdkafka(t *testing.T) *txnProgram {
	return startTxnProgram(t, exec.Command("/usr/bin/python3", "-u", "testdata/transact.py"))
}

func startTxnProgram(t *testing.T, cmd *exec.Cmd) *txnProgram {
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	return &txnProgram{process: proc.Background(t, cmd), in: in}
}

// do runs a command, and returns the words after "ok".
func (p *txnProgram) do(words ...any) ([]string, error) {
	if _, err := fmt.Fprintln(p.in, words...); err != nil {
		return nil, err
	}
	p.commands++
	err := p.process.Await(func() error {
		if strings.Count(p.process.Stdout(), "\n") < p.commands {
			return fmt.Errorf("no answer to %v", words)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	answer := lines(p.process.Stdout())[p.commands-1]
	rest, ok := strings.CutPrefix(answer, "ok")
	if !ok {
		return nil, errors.New(answer)
	}
	return strings.Fields(rest), nil
}

func (p *txnProgram) start(t *testing.T, at txnSite) txnProducer {
	_, err := p.do("start", at.addr, at.name)
	require.NoError(t, err)
	p.producers++
	return programProducer{p, p.producers - 1, at.name}
}

func (p *txnProgram) readCommitted(t *testing.T, at txnSite, partition int32) []string {
	values, err := p.do("read", at.addr, at.name, partition, lastValue)
	require.NoError(t, err)
	return values
}

type programProducer struct {
	program *txnProgram
	number  int
	name    string
}

func (p programProducer) do(command string, args ...any) error {
	_, err := p.program.do(append([]any{command, p.number}, args...)...)
	return err
}

func (p programProducer) begin() error                  { return p.do("begin") }
func (p programProducer) send(value string) error       { return p.do("send", p.name, partitions, value) }
func (p programProducer) sendOffset(offset int64) error { return p.do("offset", p.name, input, offset) }
func (p programProducer) commit() error                 { return p.do("commit") }
func (p programProducer) abort() error                  { return p.do("abort") }
