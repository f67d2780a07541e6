// Package topicname holds Kafka's rules for topic names. A name becomes part of
// a directory's, so the rules also keep it from reaching outside the data directory.
package topicname

import (
	"errors"
	"fmt"
	"slices"
)

// Offsets is the topic in which group coordinators keep their state.
const Offsets = "__consumer_offsets"

// Transactions is the topic in which transaction coordinators keep their state.
const Transactions = "__transaction_state"

// ShareState is the topic in which share coordinators keep their state.
const ShareState = "__share_group_state"

// internalTopics lists the topics in which the brokers' coordinators keep their state.
var internalTopics = [...]string{Offsets, Transactions, ShareState}

// IsInternal reports whether the brokers keep state of their own in the named topic.
func IsInternal(name string) bool {
	return slices.Contains(internalTopics[:], name)
}

// maxLength leaves room for "-N" within the 255 bytes of a file name.
const maxLength = 249

// Check returns an error that says why name cannot be a topic's, or nil.
func Check(name string) error {
	switch {
	case name == "":
		return errors.New("a topic name cannot be empty")
	case name == "." || name == "..":
		return fmt.Errorf("a topic cannot be named %q", name)
	case len(name) > maxLength:
		return fmt.Errorf("a topic name of %d bytes is longer than the limit of %d", len(name), maxLength)
	}
	for _, r := range name {
		if !legal(r) {
			return fmt.Errorf("topic name %q contains %q: only ASCII letters, digits, '.', '_' and '-' are allowed", name, r)
		}
	}
	return nil
}

func legal(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
}
