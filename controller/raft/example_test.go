package raft_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
)

// One voter is enough to try the store. See examples/raft for three, under brokers.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "raft-")
	check(err)
	defer os.RemoveAll(dir)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(err)
	voters := []raft.Voter{{ID: 1, Addr: listener.Addr().String()}}

	voter, err := raft.Open(ctx, raft.Config{ID: 1, Dir: dir, Voters: voters, Listener: listener})
	check(err)
	defer voter.Close()
	_, err = voter.Commit(ctx, controller.Txn{Then: []controller.Write{{Key: "/greeting", Value: []byte("hello")}}})
	check(err)

	client, err := raft.Connect(ctx, raft.Config{Voters: voters})
	check(err)
	defer client.Close()
	entries, err := client.Get(ctx, "/greeting")
	check(err)
	fmt.Printf("%s\n", entries[0].Value)
	// Output: hello
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
