package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

var addresses = strings.Fields("ann@a.test bob@b.test nobody cy@c.test di@d.test ed@e.test flo@f.test gus@g.test")

// A line is one that a copy has printed. It is empty once the copy has ended.
type line struct {
	from int
	text string
}

// demo runs three copies until every address is sent or dead, and kills the first that starts on a job.
func demo(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "queue")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	voters, err := freeVoters(ctx)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	lines := make(chan line)
	copies := map[int]*exec.Cmd{}
	for id := 1; id <= 3; id++ {
		cmd := exec.CommandContext(ctx, os.Args[0], "-id", fmt.Sprint(id), "-dir", filepath.Join(dir, fmt.Sprint(id)), "-voters", voters)
		cmd.Stderr = os.Stderr
		input, errIn := cmd.StdinPipe()
		output, errOut := cmd.StdoutPipe()
		if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
			return err
		}
		if id == 1 {
			fmt.Fprintln(input, strings.Join(addresses, " "))
		}
		copies[id] = cmd
		running.Go(func() {
			forward(ctx, id, output, lines)
			_ = cmd.Wait() // it has been killed, or has printed its error
		})
	}
	return watch(ctx, out, copies, lines)
}

func watch(ctx context.Context, out io.Writer, copies map[int]*exec.Cmd, lines <-chan line) error {
	killed := 0
	for finished := map[string]bool{}; len(finished) < len(addresses); {
		var l line
		select {
		case l = <-lines:
		case <-ctx.Done():
			return ctx.Err()
		}
		if l.text == "" && l.from != killed {
			return fmt.Errorf("copy %d has failed", l.from)
		}
		if l.text == "" {
			continue
		}
		fmt.Fprintf(out, "copy %d: %s\n", l.from, l.text)
		switch words := strings.Fields(l.text); {
		case words[0] != "trying":
			finished[words[1]] = true
		case killed == 0 && strings.Contains(l.text, "@"):
			killed = l.from
			fmt.Fprintf(out, "killing copy %d\n", killed)
			if err := copies[killed].Process.Kill(); err != nil {
				return err
			}
		}
	}
	return nil
}

func forward(ctx context.Context, id int, output io.Reader, lines chan<- line) {
	for scanner, more := bufio.NewScanner(output), true; more; {
		more = scanner.Scan()
		select {
		case lines <- line{id, scanner.Text()}:
		case <-ctx.Done():
			return
		}
	}
}

// freeVoters lists three copies, on ports that are free.
func freeVoters(ctx context.Context) (string, error) {
	var voters []string
	for id := 1; id <= 3; id++ {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return "", err
		}
		defer l.Close()
		voters = append(voters, fmt.Sprint(id, "@", l.Addr()))
	}
	return strings.Join(voters, ","), nil
}
