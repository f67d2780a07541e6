// Command eventstore builds an event store on the log, and keeps bank accounts in it. Ten withdrawals
// race for an account that can pay three, and no lock is needed to keep it from being overdrawn.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
)

func main() {
	dir, err := os.MkdirTemp("", "brokerkit-eventstore")
	if err == nil {
		err = run(dir, os.Stdout)
		_ = os.RemoveAll(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(dir string, out io.Writer) error {
	store, err := Open(dir)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := errors.Join(change(store, "alice", 100), change(store, "bob", 5)); err != nil {
		return err
	}

	results := make([]error, 10)
	var withdrawals sync.WaitGroup
	for i := range results {
		withdrawals.Go(func() { results[i] = change(store, "alice", -30) })
	}
	withdrawals.Wait()
	for _, err := range results {
		if err != nil && !errors.Is(err, errOverdrawn) {
			return err
		}
	}

	for _, account := range []string{"alice", "bob"} {
		events, _, err := store.Load(account)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s\n", account, events)
	}
	return nil
}

var errOverdrawn = errors.New("the account would be overdrawn")

// change adds an amount to an account. Each event is one amount, and the balance is their sum.
func change(store *Store, account string, amount int) error {
	return store.Update(account, func(history [][]byte) ([]byte, error) {
		balance := 0
		for _, event := range history {
			earlier, err := strconv.Atoi(string(event))
			if err != nil {
				return nil, err
			}
			balance += earlier
		}
		if balance+amount < 0 {
			return nil, errOverdrawn
		}
		return fmt.Appendf(nil, "%+d", amount), nil
	})
}
