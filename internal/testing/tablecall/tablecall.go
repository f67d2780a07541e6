// Package tablecall describes a call of a table and its result. The fault runs send them, as JSON, to a
// brokerkit that was built with the tag "faults", and keep them in their history.
package tablecall

import "time"

// Path is where the monitor's port takes a [Call].
const Path = "/table"

// Op names a method of a table.
type Op string

// The methods. List takes the key as its prefix.
const (
	Get      Op = "get"
	GetStale Op = "get stale"
	List     Op = "list"
	Put      Op = "put"
	PutIf    Op = "put if"
	Delete   Op = "delete"
	DeleteIf Op = "delete if"
)

// IsRead reports whether the method changes nothing.
func (op Op) IsRead() bool { return op == Get || op == GetStale || op == List }

// IsConditional reports whether the method takes an offset.
func (op Op) IsConditional() bool { return op == PutIf || op == DeleteIf }

// A Call is one call. Only a put has a value, which is never empty.
type Call struct {
	Table    string        `json:"table"`
	Op       Op            `json:"op"`
	Key      string        `json:"key"`
	Value    string        `json:"value,omitzero"`
	IfOffset int64         `json:"if_offset,omitzero"`
	Timeout  time.Duration `json:"timeout,omitzero"`
}

// Outcome says how a call ended.
type Outcome string

const (
	// Done gives the offset that a write got, or the offset and value that a read found: -1 and nothing
	// for a key that is absent.
	Done Outcome = "done"
	// Conflict gives the offset that the key had, or -1.
	Conflict Outcome = "conflict"
	// Unknown is for a write that may take effect, at any later time.
	Unknown Outcome = "unknown"
	// NoEffect is for a read that failed, or a write that certainly did.
	NoEffect Outcome = "no effect"
)

// A Result is what a call returned.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Offset  int64   `json:"offset,omitzero"`
	Value   string  `json:"value,omitzero"`
	Error   string  `json:"error,omitzero"`
}
