package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/brokerkit/brokerkit/log"
)

// An outbox keeps events on disk until a receiver has taken them.
type outbox struct {
	log  *log.Log
	sent *log.Bookmark
}

func openOutbox(dir string) (*outbox, error) {
	// The cap is small, so that the demonstration reaches it.
	l, err := log.Open(dir, log.Options{MaxBytes: 8 << 10})
	if err != nil {
		return nil, err
	}
	sent, err := l.Bookmark("sent", log.BookmarkOptions{})
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return &outbox{l, sent}, nil
}

// accept returns once the event is on disk. While the outbox is full it waits; a service
// could as well tell its own caller to come back later.
func (o *outbox) accept(ctx context.Context, event string) error {
	for {
		if _, err := o.log.Append(log.Record{Value: []byte(event)}); !errors.Is(err, log.ErrFull) {
			return err
		}
		if err := pause(ctx); err != nil {
			return err
		}
	}
}

// forward sends each event until the receiver takes it, and only then moves the bookmark.
// A crash in between sends that event again, so the receiver is told its offset.
func (o *outbox) forward(ctx context.Context, url string) error {
	for rec, err := range o.log.Follow(ctx, o.sent.Offset()) {
		for err == nil && !deliver(ctx, url, rec) {
			err = pause(ctx)
		}
		if err == nil {
			err = o.sent.Move(rec.Offset + 1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func deliver(ctx context.Context, url string, rec log.Record) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, fmt.Sprint(url, "/", rec.Offset), bytes.NewReader(rec.Value))
	if err != nil {
		return false
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func pause(ctx context.Context) error {
	select {
	case <-time.After(5 * time.Millisecond):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
