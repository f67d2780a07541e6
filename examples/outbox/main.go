// Outbox forwards events to an HTTP receiver through kill -9, and loses none.
//
// The outbox is in service.go. This file runs it in another process, kills that in the
// middle of its appends and deliveries, and checks what arrives.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// These make the process the service, and say where it keeps and sends its events.
const (
	dirEnv      = "OUTBOX_DIR"
	receiverEnv = "OUTBOX_RECEIVER"
)

const (
	kills = 6
	// lastEvent follows all others, so its arrival means that the outbox is empty.
	lastEvent = "the end"
)

func main() {
	run := demonstrate
	if os.Getenv(dirEnv) != "" {
		run = serve
	}
	if err := run(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// serve accepts each line of its input as an event, and echoes it as the acknowledgement.
func serve(ctx context.Context) error {
	o, err := openOutbox(os.Getenv(dirEnv))
	if err != nil {
		return err
	}
	defer o.log.Close()
	failed := make(chan error, 2)
	go func() { failed <- o.forward(ctx, os.Getenv(receiverEnv)) }()
	go func() {
		lines := bufio.NewScanner(os.Stdin)
		for lines.Scan() {
			if err := o.accept(ctx, lines.Text()); err != nil {
				failed <- err
				return
			}
			fmt.Println(lines.Text())
		}
		failed <- lines.Err()
	}()
	return <-failed
}

func demonstrate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "outbox")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	r := &receiver{events: map[string]string{}}
	var accepted []string
	for attempt := range kills + 1 {
		acknowledged, err := r.runService(ctx, dir, attempt)
		if err != nil {
			return err
		}
		accepted = append(accepted, acknowledged...)
	}
	arrived := map[string]bool{}
	for _, event := range r.events {
		arrived[event] = true
	}
	for _, event := range accepted {
		if !arrived[event] {
			return fmt.Errorf("%q was accepted and never arrived", event)
		}
	}
	fmt.Printf("killed %d times: %d events accepted, none lost, %d repeats dropped\n", kills, len(accepted), r.repeats)
	return nil
}

// receiver stores each event under its offset, and so drops those that come twice.
type receiver struct {
	mu      sync.Mutex
	events  map[string]string
	repeats int
}

// take reports whether the service is to die before it hears the answer. In turn, that
// is before the event is stored and after.
func (r *receiver) take(attempt, delivery int, offset, event string) (kill bool) {
	kill = event == lastEvent || attempt < kills && delivery == 40+7*attempt
	if _, known := r.events[offset]; known {
		r.repeats++
	} else if !kill || attempt%2 == 1 || event == lastEvent {
		r.events[offset] = event
	}
	return kill
}

// runService runs the service until it is killed, and returns the events that it acknowledged.
func (r *receiver) runService(ctx context.Context, dir string, attempt int) ([]string, error) {
	alive, kill := context.WithCancel(ctx)
	defer kill()
	deliveries := 0
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		event, err := io.ReadAll(req.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		deliveries++
		if err != nil || alive.Err() != nil || r.take(attempt, deliveries, req.URL.Path, string(event)) {
			kill()
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	service := exec.CommandContext(alive, self) // which ends with SIGKILL
	service.Env = append(os.Environ(), dirEnv+"="+dir, receiverEnv+"="+server.URL)
	service.Stderr = os.Stderr
	input, err := service.StdinPipe()
	if err != nil {
		return nil, err
	}
	go writeEvents(input, attempt)
	output, err := service.Output()
	if ctx.Err() != nil || alive.Err() == nil {
		return nil, errors.Join(errors.New("the service stopped before it was killed"), ctx.Err(), err)
	}
	lines := strings.Split(string(output), "\n")
	return lines[:len(lines)-1], nil
}

// writeEvents writes events until the service dies or, in its last attempt, only the last.
func writeEvents(input io.Writer, attempt int) {
	for n := 0; attempt < kills; n++ {
		if _, err := fmt.Fprintf(input, "order %d.%d\n", attempt, n); err != nil {
			return
		}
	}
	fmt.Fprintln(input, lastEvent)
}
