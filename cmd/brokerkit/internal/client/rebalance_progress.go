package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// This file has what `brokers retire` and `rebalance` share.

var errNoBalanceCommands = errors.New("the broker does not have this command: it is Apache Kafka, or an earlier release")

// balanceWork is a retirement or a rebalance.
type balanceWork struct {
	name          string
	begin, cancel balancewire.Command
	done          func(controller.BalanceStatus) (bool, error)
	// cancelled and finished are the results to print.
	cancelled, finished string
}

type balanceFlags struct {
	throttle       optionalRate
	noWait, cancel bool
}

func addBalanceFlags(cmd *cobra.Command, cancelUsage string) *balanceFlags {
	var f balanceFlags
	cmd.Flags().Var(&f.throttle, "throttle", "limit each broker's copying to this many `BYTES` a second, such as 200MiB, or none (default: the setting replica.rebalance.throttled.rate)")
	cmd.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the controller has taken the work on")
	cmd.Flags().BoolVar(&f.cancel, "cancel", false, cancelUsage)
	cmd.MarkFlagsMutuallyExclusive("cancel", "throttle")
	return &f
}

// optionalRate is a [byteRate] that can also be "none".
type optionalRate struct{ byteRate }

func (r *optionalRate) Set(text string) error {
	if text == "none" {
		r.byteRate = controller.Unthrottled
		return nil
	}
	return r.byteRate.Set(text)
}

// runBalanceWork begins or cancels the work, and waits for it, as the flags say.
func (s *session) runBalanceWork(ctx context.Context, work balanceWork, flags *balanceFlags) error {
	command, result := work.begin, "begun"
	command.Throttle = int64(flags.throttle.byteRate)
	if flags.cancel {
		command, result = work.cancel, work.cancelled
	}
	if err := s.balanceCommand(ctx, command); err != nil {
		return err
	}
	if !flags.cancel && !flags.noWait {
		if err := s.watchBalance(work); err != nil {
			return err
		}
		result = work.finished
	}
	var o outcomes
	o.add(work.name, result, nil)
	return o.print(s.cmd)
}

// balanceProgress is the part of the status that is printed as it changes.
type balanceProgress struct {
	progress
	Stalled  int   `json:"stalled"`
	Throttle int64 `json:"throttle"`
}

func (b balanceProgress) print(p *cli.Printer) {
	line := fmt.Sprintf("Moving %s, with %s to copy", cli.Count(b.Moving, "partition"), formatBytes(b.BytesLeft))
	if b.Throttle > 0 {
		line += fmt.Sprintf(" at up to %s/s for each broker", formatBytes(b.Throttle))
	}
	if b.Stalled > 0 {
		line += fmt.Sprintf("; %d cannot go on until a broker is up and has room", b.Stalled)
	}
	p.Linef("%s.", line)
}

// watchBalance prints a line whenever there is progress, until the work is done. It tolerates failures for
// --timeout, since the controller may change meanwhile.
func (s *session) watchBalance(work balanceWork) error {
	const goesOn = "%w; the controller goes on, and the same command picks up from here"
	var shown balanceProgress
	answered := time.Now()
	for pause := 25 * time.Millisecond; syncx.Sleep(s.cmd.Context(), pause); pause = min(2*pause, time.Second) {
		ctx, cancel := s.stepContext()
		answer, err := s.balanceQuery(ctx, balancewire.Query{})
		cancel()
		if err != nil && (isDenial(err) || time.Since(answered) >= s.timeout) {
			return fmt.Errorf(goesOn, err)
		} else if err != nil {
			continue
		}
		answered = time.Now()
		status := answer.Status
		if done, err := work.done(status); done || err != nil {
			return err
		}
		now := balanceProgress{progress{status.Moves, status.BytesLeft}, status.Stalled, status.Throttle}
		if now != shown && now.Moving > 0 {
			if err := cli.Print(s.cmd, now, now.print); err != nil {
				return err
			}
		}
		shown = now
	}
	return fmt.Errorf(goesOn, errors.New("interrupted"))
}

func (s *session) balanceQuery(ctx context.Context, query balancewire.Query) (balancewire.Answer, error) {
	req := kmsg.NewPtrListPartitionReassignmentsRequest()
	req.Topics = []kmsg.ListPartitionReassignmentsRequestTopic{}
	balancewire.Put(&req.UnknownTags, query)
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return balancewire.Answer{}, err
	}
	return balanceAnswer(resp.ErrorCode, resp.ErrorMessage, &resp.UnknownTags)
}

func (s *session) balanceCommand(ctx context.Context, command balancewire.Command) error {
	req := kmsg.NewPtrAlterPartitionAssignmentsRequest()
	balancewire.Put(&req.UnknownTags, command)
	resp, err := req.RequestWith(ctx, s.client)
	if err == nil {
		_, err = balanceAnswer(resp.ErrorCode, resp.ErrorMessage, &resp.UnknownTags)
	}
	return err
}

func balanceAnswer(code int16, message *string, tags *kmsg.Tags) (balancewire.Answer, error) {
	if err := refusalOfCode("the cluster", code, message); err != nil {
		return balancewire.Answer{}, err
	}
	field := balancewire.Field(tags)
	if field == nil {
		return balancewire.Answer{}, errNoBalanceCommands
	}
	return balancewire.Decode[balancewire.Answer](field)
}
