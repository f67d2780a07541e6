package importer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/importwire"
)

var errTarget = errors.New("the target")

// A cluster is the source or the target.
type cluster struct {
	client  *kgo.Client
	timeout time.Duration
	// role is in every error.
	role error
}

// ask sends a request to the broker that the client chooses for it.
func ask[Resp kmsg.Response](ctx context.Context, c *cluster, req kmsg.Request) (Resp, error) {
	return askThrough[Resp](ctx, c, c.client, req)
}

func askLeader[Resp kmsg.Response](ctx context.Context, c *cluster, leader int32, req kmsg.Request) (none Resp, _ error) {
	if leader < 0 {
		return none, c.refusal("a partition", kerr.LeaderNotAvailable.Code, nil)
	}
	return askThrough[Resp](ctx, c, c.client.Broker(int(leader)), req)
}

func askThrough[Resp kmsg.Response](ctx context.Context, c *cluster, through kmsg.Requestor, req kmsg.Request) (none Resp, _ error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	resp, err := through.Request(ctx, req)
	if err == nil {
		return resp.(Resp), nil
	}
	code, refused := errors.AsType[*kerr.Error](err)
	err = fmt.Errorf("%w: %s: %w", c.role, kmsg.NameForKey(req.Key()), err)
	if refused && !code.Retriable || errors.Is(err, kgo.ErrClientClosed) {
		return none, err
	}
	return none, transientError{err}
}

// refusal returns the error for a code in a response, which is nil for zero.
func (c *cluster) refusal(subject string, code int16, message *string) error {
	cause := kerr.TypedErrorForCode(code)
	if cause == nil {
		return nil
	}
	err := &refusedError{cause, cause.Description}
	if message != nil && *message != "" {
		err.message = *message
	}
	// The next try learns where the log now starts, or that another import has taken over.
	if cause.Retriable || cause == kerr.OffsetOutOfRange || cause == kerr.ProducerFenced {
		return transientf("%w: %s: %w", c.role, subject, err)
	}
	return fmt.Errorf("%w: %s: %w", c.role, subject, err)
}

type refusedError struct {
	code    *kerr.Error
	message string
}

func (e *refusedError) Error() string { return fmt.Sprintf("%s (%s)", e.message, e.code.Message) }
func (e *refusedError) Unwrap() error { return e.code }

// metadata is a cluster's id, and the topics that its client may see.
type metadata struct {
	clusterID string
	topics    map[string]*kmsg.MetadataResponseTopic
}

// metadata names no topic, and so creates none.
func (c *cluster) metadata(ctx context.Context) (metadata, error) {
	resp, err := ask[*kmsg.MetadataResponse](ctx, c, kmsg.NewPtrMetadataRequest())
	if err != nil {
		return metadata{}, err
	}
	md := metadata{clusterID: textOf(resp.ClusterID), topics: map[string]*kmsg.MetadataResponseTopic{}}
	for i := range resp.Topics {
		md.topics[textOf(resp.Topics[i].Topic)] = &resp.Topics[i]
	}
	return md, nil
}

func textOf(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

func (c *cluster) timeoutMillis() int32 { return int32(min(c.timeout, time.Hour).Milliseconds()) }

// command sends one to the target's controller.
func (c *cluster) command(ctx context.Context, command importwire.Command) (reply importwire.Reply, err error) {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	req.TimeoutMillis = c.timeoutMillis()
	importwire.PutJSON(&req.UnknownTags, command)
	resp, err := ask[*kmsg.AlterPartitionAssignmentsResponse](ctx, c, req)
	if err == nil {
		err = c.refusal("importing", resp.ErrorCode, resp.ErrorMessage)
	}
	if err != nil {
		return reply, err
	}
	field, _ := importwire.Field(&resp.UnknownTags)
	if json.Unmarshal(field, &reply) != nil || len(reply.Outcomes) != len(command.Changes) {
		return reply, fmt.Errorf("%w is not a release of brokerkit that can import", c.role)
	}
	return reply, nil
}

// imports returns the state of each topic that has one.
func (c *cluster) imports(ctx context.Context) (map[string]*brokerkit.ImportState, error) {
	reply, err := c.command(ctx, importwire.Command{})
	return reply.States, err
}

// alterImports makes changes in as few commands as hold them, and tells done of each that succeeds.
func (c *cluster) alterImports(ctx context.Context, changes []brokerkit.ImportChange, done func(i int)) (failure error) {
	for first := 0; first < len(changes); {
		n := fittingChanges(changes[first:])
		reply, err := c.command(ctx, importwire.Command{Changes: changes[first : first+n]})
		if err != nil {
			return worse(failure, err)
		}
		for i, outcome := range reply.Outcomes {
			if outcome.Code == 0 {
				done(first + i)
			}
			failure = worse(failure, c.refusal("importing", outcome.Code, outcome.Message))
		}
		first += n
	}
	return failure
}

func fittingChanges(changes []brokerkit.ImportChange) (n int) {
	for size := 0; n < len(changes) && size < importwire.MaxCommandBytes/2; n++ {
		encoded, _ := json.Marshal(changes[n]) // which cannot fail
		size += len(encoded) + 1
	}
	return n
}
