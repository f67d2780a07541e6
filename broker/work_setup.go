package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

const (
	takesDeadLetters = "errors.deadletterqueue.group.enable"
	// deadLetterOverhead covers the headers that a dead letter has besides its job's own.
	deadLetterOverhead = 8 << 10
	// deadLetterSetUpPause follows a failure to set that topic up while the worker runs.
	deadLetterSetUpPause = 5 * time.Second
)

func invalidQueue(format string, args ...any) error {
	return fmt.Errorf("%w: %w", controller.ErrInvalidSetting, fmt.Errorf(format, args...))
}

func (q Queue) check() error {
	switch {
	case strings.TrimSpace(q.Group) == "":
		return invalidQueue("Queue.Group is empty")
	case q.MaxAttempts < 0 || q.MaxAttempts > settings.MaxQueueAttempts:
		return invalidQueue("Queue.MaxAttempts is %d, and must be from 0 to %d", q.MaxAttempts, settings.MaxQueueAttempts)
	case q.Backoff < 0 || q.Backoff > settings.MaxQueueBackoff:
		return invalidQueue("Queue.Backoff is %v, and must be from 0 to %v", q.Backoff, settings.MaxQueueBackoff)
	case q.MaxBackoff != 0 && (q.MaxBackoff < q.Backoff || q.MaxBackoff > settings.MaxQueueBackoff):
		return invalidQueue("Queue.MaxBackoff is %v, and must be from Queue.Backoff to %v", q.MaxBackoff, settings.MaxQueueBackoff)
	case q.Concurrency < 0 || q.Concurrency > maxConcurrency:
		return invalidQueue("Queue.Concurrency is %d, and must be from 0 to %d", q.Concurrency, maxConcurrency)
	}
	return checkQueueTopic("Queue.Topic", q.Topic)
}

func checkQueueTopic(field, name string) error {
	if err := topicname.Check(name); err != nil {
		return invalidQueue("%s: %w", field, err)
	}
	if strings.HasPrefix(name, "__") {
		return invalidQueue("%s is %q, and names that begin with __ are for the broker's own topics", field, name)
	}
	return nil
}

// A queueSetting is one of the group's that a [Queue] needs.
type queueSetting struct {
	name, value string
	// field is what asks for it.
	field string
	// agrees reports whether the value that the group has will do.
	agrees bool
}

// needs returns the settings that q asks of a group, and its dead-letter topic if it is to have one.
func (q Queue) needs(group settings.Group) (needed []queueSetting, deadLetter string) {
	needed = []queueSetting{
		{settings.QueueEnable, "true", "a queue", group.Queue},
		{"share.auto.offset.reset", "earliest", "a queue", true},
		{"share.isolation.level", "read_committed", "a queue", group.ReadCommitted},
	}
	if !group.Renew {
		needed = append(needed, queueSetting{"share.renew.acknowledge.enable", "true", "a queue", false})
	}
	if q.MaxAttempts > 0 {
		needed = append(needed, queueSetting{settings.DeliveryLimit, strconv.Itoa(q.MaxAttempts), "Queue.MaxAttempts", int(group.DeliveryLimit) == q.MaxAttempts})
	}
	if ms := millisAbove(q.Backoff); ms > 0 {
		needed = append(needed, queueSetting{settings.QueueBackoff, strconv.FormatInt(ms, 10), "Queue.Backoff", group.Backoff.Milliseconds() == ms})
	}
	if ms := millisAbove(q.MaxBackoff); ms > 0 {
		needed = append(needed, queueSetting{settings.QueueMaxBackoff, strconv.FormatInt(ms, 10), "Queue.MaxBackoff", group.MaxBackoff.Milliseconds() == ms})
	}
	deadLetter = cmp.Or(q.DeadLetter, group.DeadLetterTopic)
	if deadLetter == "" && q.MaxAttempts > 0 {
		deadLetter = q.Topic + ".dead"
	}
	if deadLetter != "" {
		needed = append(needed,
			queueSetting{settings.DeadLetterName, deadLetter, "Queue.DeadLetter", group.DeadLetterTopic == deadLetter},
			queueSetting{settings.DeadLetterCopy, "true", "a queue", group.DeadLetterCopy})
	}
	return needed, deadLetter
}

func millisAbove(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// plan returns the settings that a group with these overrides lacks, or the first that conflicts.
func (q Queue) plan(overrides, brokerSettings map[string]string) (edits []controller.Edit, deadLetter string, err error) {
	group := settings.ForGroup(overrides, brokerSettings)
	needed, deadLetter := q.needs(group)
	for _, s := range needed {
		switch has, set := overrides[s.name]; {
		case !set:
			edits = append(edits, controller.Edit{Op: controller.EditSet, Name: s.name, Value: s.value})
		case !s.agrees:
			return nil, "", invalidQueue("%s needs %s=%s, but the group has %q: change that with SetGroupSettings", s.field, s.name, s.value, has)
		}
	}
	switch {
	case deadLetter == "":
		return edits, "", nil
	case deadLetter == q.Topic:
		return nil, "", invalidQueue("Queue.DeadLetter and Queue.Topic are both %q", q.Topic)
	case q.DeadLetter == "" && group.DeadLetterTopic != "" && !group.DeadLetterCopy:
		// Whoever named that topic need not have had the right to read the jobs.
		return nil, "", invalidQueue("the group has %s=%s without %s: to copy jobs there, name it in Queue.DeadLetter", settings.DeadLetterName, deadLetter, settings.DeadLetterCopy)
	}
	return edits, deadLetter, checkQueueTopic("Queue.DeadLetter", deadLetter)
}

// setUp makes the topics and the group's settings. It waits while the cluster has too few brokers for them.
func (w *worker) setUp() error {
	if err := w.waits.awaitReady(w.broker); err != nil {
		return err
	}
	if err := w.broker.shares.CheckFormat(); err != nil {
		return err
	}
	defer w.waits.begin("the controller has yet to set the queue up: see whether the store answers")()
	defer w.waits.tried("setup", nil)
	for {
		changed := w.broker.node.Changed()
		again, err := w.trySetUp()
		if errors.Is(err, controller.ErrInvalidReplicationFactor) {
			w.waits.tried("setup", err)
			awaitRetry(w.ctx, changed)
		} else if !again {
			return err
		}
	}
}

// trySetUp returns true if the group's settings were changed meanwhile, as by another worker.
func (w *worker) trySetUp() (again bool, err error) {
	node, q := w.broker.node, w.queue
	// The controller's reply brings this broker's metadata up to date.
	if err := w.alterSettings(controller.SettingsChange{Group: q.Group}, controller.AdminOptions{ValidateOnly: true}); err != nil {
		return false, err
	}
	overrides := node.Metadata().GroupSettings(q.Group)
	edits, deadLetter, err := q.plan(overrides, w.broker.cfg.Settings)
	if err != nil {
		return false, err
	}
	jobs, err := node.EnsureTopic(w.ctx, Topic{Name: q.Topic})
	if err != nil {
		return false, err
	}
	w.topicID = jobs.ID
	if deadLetter != "" {
		if err := w.ensureDeadLetterTopic(deadLetter, jobs); err != nil {
			return false, err
		}
	}
	if len(edits) == 0 {
		return false, nil
	}
	err = w.alterSettings(controller.SettingsChange{Group: q.Group, Edits: edits, KeepOverrides: true}, controller.AdminOptions{})
	return errors.Is(err, controller.ErrInvalidSetting) && !maps.Equal(overrides, node.Metadata().GroupSettings(q.Group)), err
}

// keepDeadLetterTopic sets the topic up again if it is deleted, or if settings change, until the worker stops.
func (w *worker) keepDeadLetterTopic() {
	for w.ctx.Err() == nil {
		changed := w.broker.node.Changed()
		var retry <-chan time.Time
		jobs, exists := w.broker.node.Metadata().TopicByID(w.topicID)
		if group := w.groupSettings(); exists && group.DeadLetterCopy && group.DeadLetterTopic != "" && group.DeadLetterTopic != jobs.Name {
			if err := w.ensureDeadLetterTopic(group.DeadLetterTopic, jobs); err != nil && w.ctx.Err() == nil {
				w.warn("cannot set up a queue's dead-letter topic, and will try again", "err", err)
				retry = time.After(deadLetterSetUpPause)
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-w.ctx.Done():
		}
	}
}

// ensureDeadLetterTopic creates the topic or alters it, so that it takes the letter of any job.
func (w *worker) ensureDeadLetterTopic(name string, jobs *controller.Topic) error {
	maxBytes := min(w.topicSettings(jobs).MaxMessageBytes, math.MaxInt32-deadLetterOverhead) + deadLetterOverhead
	topic, err := w.broker.node.EnsureTopic(w.ctx, Topic{Name: name, Settings: map[string]string{
		takesDeadLetters: "true", "max.message.bytes": strconv.Itoa(maxBytes), "cleanup.policy": "delete", "retention.ms": "-1",
	}})
	if err != nil {
		return err
	}
	has := w.topicSettings(topic)
	change := controller.SettingsChange{Topic: name}
	switch _, set := topic.Settings[takesDeadLetters]; {
	case has.Compact:
		return invalidQueue("the dead-letter topic %q has cleanup.policy=compact, which would lose letters", name)
	case !has.DeadLetters && set:
		return invalidQueue("the dead-letter topic %q has %s=false", name, takesDeadLetters)
	case !has.DeadLetters:
		change.Edits = append(change.Edits, controller.Edit{Op: controller.EditSet, Name: takesDeadLetters, Value: "true"})
	}
	if has.MaxMessageBytes < maxBytes {
		change.Edits = append(change.Edits, controller.Edit{Op: controller.EditSet, Name: "max.message.bytes", Value: strconv.Itoa(maxBytes)})
	}
	if len(change.Edits) == 0 {
		return nil
	}
	return w.alterSettings(change, controller.AdminOptions{})
}

func (w *worker) topicSettings(topic *controller.Topic) settings.Topic {
	cfg, md := w.broker.cfg, w.broker.node.Metadata()
	return settings.ForTopic(topic.Settings, md.BrokerSettings(cfg.ID), md.BrokerSettings(controller.AllBrokers), cfg.Settings)
}

func (w *worker) alterSettings(change controller.SettingsChange, opts controller.AdminOptions) error {
	results, err := w.broker.node.AlterSettings(w.ctx, []controller.SettingsChange{change}, opts)
	if err != nil {
		return err
	}
	return results[0]
}
