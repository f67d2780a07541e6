// Queue is a mail service of which three copies share a queue of jobs, with nothing else to run.
//
//	go run ./examples/queue
//
// starts the three as processes, gives them some addresses, and kills one in the middle of a job. The
// other two send the rest, that job included. One address is bad, and ends as a dead letter.
// The service is in service.go, and the rest in demo.go.
package main

import (
	"context"
	"flag"
	"log"
	"os"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/raft"
)

func main() {
	id := flag.Int("id", 0, "run only this copy of the service")
	dir := flag.String("dir", "", "its directory")
	list := flag.String("voters", "", "all the copies, as in 1@127.0.0.1:9191,2@127.0.0.1:9192,3@127.0.0.1:9193")
	flag.Parse()
	if err := run(*id, *dir, *list); err != nil {
		log.Fatal(err)
	}
}

func run(id int, dir, list string) error {
	if id == 0 {
		return demo(context.Background(), os.Stdout)
	}
	voters, err := raft.ParseVoters(list)
	if err != nil {
		return err
	}
	return serve(context.Background(), raft.Config{ID: brokerkit.BrokerID(id), Dir: dir, Voters: voters})
}
