package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

func (b broker) createTopic(w http.ResponseWriter, r *http.Request) error {
	partitions, err := number(r.URL.Query().Get("partitions"), 32)
	err = cmp.Or(checkTopic(r), err)
	if err != nil {
		return err
	}
	topic, err := b.Node.EnsureTopic(r.Context(), controller.TopicSpec{Name: r.PathValue("topic"), Partitions: int32(partitions)})
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(topic)
}

func checkTopic(r *http.Request) error {
	if topic := r.PathValue("topic"); topic == wiring.OffsetsTopic || topic == wiring.TransactionsTopic || topic == wiring.ShareStateTopic {
		return fmt.Errorf("%w: %s belongs to the coordinators", errBadRequest, topic)
	}
	return nil
}

func (b broker) newProducer(w http.ResponseWriter, r *http.Request) error {
	id, err := b.Node.NextProducerID(r.Context())
	if err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(id)
}

// atLeader serves a request if this broker leads its partition, and redirects it if not.
// The metadata may be stale: then the partition itself refuses.
func (b broker) atLeader(serve func(http.ResponseWriter, *http.Request, *replica.Partition) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		index, err := number(r.PathValue("partition"), 32)
		err = cmp.Or(checkTopic(r), err)
		if err != nil {
			return err
		}
		tp := brokerkit.TopicPartition{Topic: r.PathValue("topic"), Partition: int32(index)}
		if _, err := b.Node.FindTopic(r.Context(), tp.Topic); err != nil {
			return err
		}
		leader, err := b.Node.Metadata().Leader(tp)
		if err != nil || b.redirected(w, r, leader) {
			return err
		}
		partition, err := b.Replicas.Partition(tp)
		if err != nil {
			return err
		}
		return serve(w, r, partition)
	}
}

// publish appends the body, and answers with its offset once every in-sync replica has
// it on disk. An event that is sent again with the same producer and sequence is stored
// once, even if the first try went to another leader.
func publish(w http.ResponseWriter, r *http.Request, partition *replica.Partition) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return fmt.Errorf("%w: %w", errBadRequest, err)
	}
	opts := record.BatchOptions{DefaultTime: time.Now()}
	if query := r.URL.Query(); query.Has("producer") {
		id, badID := number(query.Get("producer"), 64)
		sequence, badSequence := number(query.Get("sequence"), 32)
		if err := cmp.Or(badID, badSequence); err != nil {
			return err
		}
		opts.Producer = &record.Producer{ID: id, Sequence: int32(sequence)}
	}
	batch, err := record.AppendBatch(nil, opts, log.Record{Value: body})
	if err != nil {
		return err
	}
	pending, err := partition.Append(batch, replica.AppendOptions{Acks: replica.AcksAll})
	if err != nil {
		return err
	}
	if err := pending.Wait(r.Context()); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(pending.First)
}

type event struct {
	Offset int64
	Value  string
}

// read writes the committed events from an offset on, one to a line. To follow is to
// wait for more.
func read(w http.ResponseWriter, r *http.Request, partition *replica.Partition) error {
	from, err := number(r.URL.Query().Get("from"), 64)
	if err != nil {
		return err
	}
	records, follow := partition.Records, r.URL.Query().Has("follow")
	if follow {
		records = partition.Follow
	}
	begun := false
	for rec, err := range records(r.Context(), from) {
		if err == nil {
			begun = true
			err = json.NewEncoder(w).Encode(event{rec.Offset, string(rec.Value)})
		}
		if err == nil && follow {
			err = http.NewResponseController(w).Flush()
		}
		if err != nil && begun {
			panic(http.ErrAbortHandler) // too late for a status, so break the response off
		} else if err != nil {
			return err
		}
	}
	return nil
}
