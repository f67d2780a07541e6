// Command log uses the log alone, as the durable state of a small key-value store.
package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/brokerkit/brokerkit/log"
)

func main() {
	dir, err := os.MkdirTemp("", "brokerkit-log")
	if err == nil {
		err = run(context.Background(), dir, os.Stdout)
		_ = os.RemoveAll(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var options = log.Options{Compact: true}

func run(ctx context.Context, dir string, out io.Writer) error {
	if err := write(ctx, dir); err != nil {
		return err
	}
	l, err := log.Open(dir, options)
	if err != nil {
		return err
	}
	defer l.Close()
	fmt.Fprintf(out, "after %d appends, compaction and a restart:\n", l.EndOffset())
	for rec, err := range l.Records(l.StartOffset()) {
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "offset %d: %s = %s\n", rec.Offset, rec.Key, rec.Value)
	}
	return nil
}

func write(ctx context.Context, dir string) error {
	l, err := log.Open(dir, options)
	if err != nil {
		return err
	}
	defer l.Close()
	for stock := 10; stock > 0; stock-- {
		for _, item := range []string{"apples", "pears"} {
			// When this returns, the record is on disk.
			if _, err := l.Append(log.Record{Key: []byte(item), Value: fmt.Append(nil, stock)}); err != nil {
				return err
			}
		}
	}
	// Compaction also runs by itself. This does not wait for that.
	return l.Clean(ctx)
}
