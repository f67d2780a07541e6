package bare

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/zerocopy"
)

type server struct {
	config
	mu         sync.Mutex
	partitions map[int32]*partition
}

func serve(cfg config) error {
	l, err := net.Listen("tcp", cfg.Addr)
	if err != nil {
		return err
	}
	s := &server{config: cfg, partitions: map[int32]*partition{}}
	for {
		nc, err := l.Accept()
		if err != nil {
			return err
		}
		go func() {
			c := &conn{server: s, Conn: nc, in: bufio.NewReaderSize(nc, 256<<10)}
			if err := c.serve(); !errors.Is(err, io.EOF) {
				fmt.Fprintln(os.Stderr, err)
			}
			_ = nc.Close()
		}()
	}
}

func (s *server) partition(id int32) (p *partition, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.partitions[id] == nil {
		s.partitions[id], err = newPartition(filepath.Join(s.Dir, strconv.Itoa(int(id))))
	}
	return s.partitions[id], err
}

// A conn carries requests for one partition.
type conn struct {
	*server
	net.Conn
	in        *bufio.Reader
	followers []net.Conn
	// out holds the answers to the produces that have yet to be committed.
	out []byte

	produceRequest kmsg.ProduceRequest
	fetchRequest   kmsg.FetchRequest
}

func (c *conn) serve() error {
	for _, addr := range c.Followers {
		follower, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		defer follower.Close()
		c.followers = append(c.followers, follower)
	}
	c.produceRequest.Version, c.fetchRequest.Version = 7, 11
	for {
		head, err := c.in.Peek(4)
		if err != nil {
			return err
		}
		// size i32 | key i16 | version i16 | correlation id i32 | client id | body
		frame, err := c.in.Peek(4 + int(binary.BigEndian.Uint32(head)))
		if err != nil {
			return err
		}
		_, _ = c.in.Discard(len(frame))
		body := frame[14+binary.BigEndian.Uint16(frame[12:]):]
		if kmsg.Key(binary.BigEndian.Uint16(frame[4:])) == kmsg.Produce {
			err = c.produce(frame, body)
		} else {
			err = c.fetch(frame, body)
		}
		if err != nil {
			return err
		}
	}
}

// produce writes a batch. Unless another request has arrived, it commits and answers.
func (c *conn) produce(frame, body []byte) error {
	for _, follower := range c.followers {
		if _, err := follower.Write(frame); err != nil {
			return err
		}
	}
	if err := c.produceRequest.UnsafeReadFrom(body); err != nil {
		return err
	}
	sent := c.produceRequest.Topics[0].Partitions[0]
	p, err := c.partition(sent.Partition)
	if err != nil {
		return err
	}
	upTo, err := p.append(sent.Records)
	if err != nil {
		return err
	}
	c.answer(frame, 0, &kmsg.ProduceResponse{Version: 7, Topics: []kmsg.ProduceResponseTopic{{Partitions: []kmsg.ProduceResponseTopicPartition{{}}}}})
	if c.in.Buffered() > 0 {
		return nil
	}
	if c.Synced {
		if err := p.sync(upTo); err != nil {
			return err
		}
	}
	for _, follower := range c.followers {
		if _, err := io.ReadFull(follower, c.out); err != nil { // its answers are the same as ours
			return err
		}
	}
	p.commit(upTo)
	return c.flush()
}

// fetch sends the records after the rest of the response, whose last field they are.
func (c *conn) fetch(frame, body []byte) error {
	if err := c.fetchRequest.UnsafeReadFrom(body); err != nil {
		return err
	}
	asked := c.fetchRequest.Topics[0].Partitions[0]
	p, err := c.partition(asked.Partition)
	if err != nil {
		return err
	}
	position, n := p.find(asked.FetchOffset, asked.PartitionMaxBytes)
	c.answer(frame, n, &kmsg.FetchResponse{Version: 11, Topics: []kmsg.FetchResponseTopic{{Partitions: []kmsg.FetchResponseTopicPartition{{}}}}})
	head := len(c.out)
	binary.BigEndian.PutUint32(c.out[head-4:], uint32(n))
	if n >= zerocopy.MinSendfile {
		return c.sendfile(p.file, position, position+n)
	}
	c.out = append(c.out, make([]byte, n)...)
	if _, err := p.file.ReadAt(c.out[head:], position); err != nil {
		return err
	}
	return c.flush()
}

func (c *conn) sendfile(f *os.File, position, end int64) error {
	socket, err := c.Conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = socket.Write(func(fd uintptr) (done bool) {
		for failure = nil; failure == nil && position < end; {
			if len(c.out) == 0 {
				_, failure = unix.Sendfile(int(fd), int(f.Fd()), &position, int(end-position))
				continue
			}
			var n int
			n, failure = unix.SendmsgN(int(fd), c.out, nil, nil, unix.MSG_MORE)
			c.out = c.out[:copy(c.out, c.out[n:])]
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	return errors.Join(err, failure)
}

// answer adds a response to out, whose size counts more bytes that are to follow.
func (c *conn) answer(request []byte, more int64, resp kmsg.Response) {
	start := len(c.out)
	c.out = resp.AppendTo(append(append(c.out, 0, 0, 0, 0), request[8:12]...))
	binary.BigEndian.PutUint32(c.out[start:], uint32(int64(len(c.out)-start-4)+more))
}

func (c *conn) flush() error {
	_, err := c.Write(c.out)
	c.out = c.out[:0]
	return err
}
