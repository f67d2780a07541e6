// Command zerocopy serves a file over TCP on loopback, downloads it, and says
// how the bytes travelled.
//
//	go run ./examples/zerocopy [FILE]
//
// Without an argument it sends its own executable.
package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/brokerkit/brokerkit/zerocopy"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "zerocopy:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	f, err := open(args)
	if err != nil {
		return err
	}
	defer f.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()

	var sent zerocopy.Sent
	served := make(chan error, 1)
	go func() {
		conn, err := listener.Accept()
		if err == nil {
			sent, err = serve(conn, f)
		}
		served <- err
	}()

	received, err := download(listener.Addr().String())
	listener.Close()
	if err := errors.Join(<-served, err); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "received %d bytes: %d by sendfile, %d copied\n", received, sent.Sendfile, sent.Copied)
	return err
}

func open(args []string) (*os.File, error) {
	if len(args) > 0 {
		return os.Open(args[0])
	}
	name, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return os.Open(name)
}

// serve sends the file's length and then the file. Any number of connections
// could be served from the same open file at once.
func serve(conn net.Conn, f *os.File) (zerocopy.Sent, error) {
	defer conn.Close()
	info, err := f.Stat()
	if err != nil {
		return zerocopy.Sent{}, err
	}
	if err := conn.SetWriteDeadline(time.Now().Add(time.Minute)); err != nil {
		return zerocopy.Sent{}, err
	}
	var reply zerocopy.Message
	defer reply.Reset()
	reply.AddBytes(binary.BigEndian.AppendUint64(nil, uint64(info.Size())))
	reply.AddRegion(zerocopy.FileRegion(f, 0, info.Size()))
	return reply.Send(conn)
}

func download(addr string) (int64, error) {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var size int64
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	return io.CopyN(io.Discard, conn, size)
}
