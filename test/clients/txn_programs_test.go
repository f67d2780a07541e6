package clients

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

// A txnProgram runs a client library's calls. Producers are numbered from 0.
//
//	start ADDR NAME
//	begin PRODUCER
//	send PRODUCER TOPIC PARTITIONS VALUE
//	offset PRODUCER GROUP TOPIC OFFSET
//	commit PRODUCER
//	abort PRODUCER
//	read ADDR TOPIC PARTITION LAST       answers with the committed values, through LAST
type txnProgram struct {
	*interpreter
	producers int
}

func startJava(t *testing.T) *txnProgram {
	return &txnProgram{interpreter: startInterpreter(t, kafka.Command(t, "testdata/Transact.java"))}
}

func startLibrdkafka(t *testing.T) *txnProgram {
	return &txnProgram{interpreter: startInterpreter(t, exec.Command("/usr/bin/python3", "-u", "testdata/transact.py"))}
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
