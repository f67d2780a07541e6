package conformance

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A script makes requests, and records in the session what should be compared.
type script func(*session)

// A step is one recorded answer.
type step struct {
	label, answer string
	// messages holds the answer's error messages. Their wording is not compared,
	// but where Kafka explains an error brokerkit must too.
	messages []string
}

// compare plays a script against both brokers at every advertised version of
// api, in parallel with other scripts.
func compare(t *testing.T, api kmsg.Key, play script) {
	t.Helper()
	compareFrom(t, api, 0, play)
}

// compareFrom is compare for a script that needs at least the given version.
func compareFrom(t *testing.T, api kmsg.Key, first int16, play script) {
	t.Helper()
	t.Parallel()
	eachVersion(t, api, first, play, (*testing.T).Parallel)
}

// compareAlone is compare for a script that changes or observes the whole broker.
// Nothing else runs meanwhile.
func compareAlone(t *testing.T, api kmsg.Key, play script) {
	t.Helper()
	compareAloneFrom(t, api, 0, play)
}

// compareAloneFrom is compareAlone for a script that needs at least the given version.
func compareAloneFrom(t *testing.T, api kmsg.Key, first int16, play script) {
	t.Helper()
	eachVersion(t, api, first, play, func(*testing.T) {})
}

var playsStarted atomic.Int32

func eachVersion(t *testing.T, api kmsg.Key, first int16, play script, begin func(*testing.T)) {
	t.Helper()
	versions, ok := advertised[api]
	if !ok || versions.max < first {
		t.Fatalf("%s v%d is not advertised", api.Name(), first)
	}
	for version := max(first, versions.min); version <= versions.max; version++ {
		t.Run(fmt.Sprintf("v%d", version), func(t *testing.T) {
			begin(t)
			prefix := fmt.Sprintf("p%05d-", playsStarted.Add(1))
			theirs := newSession(t, reference, api, version, prefix)
			play(theirs)
			if *kafkaOnly {
				logSteps(t, theirs.steps)
				return
			}
			ours := newSession(t, subject, api, version, prefix)
			// A script that stops early has often recorded the cause already.
			defer func() { requireSame(t, theirs.steps, ours.steps) }()
			play(ours)
		})
	}
}

func logSteps(t *testing.T, steps []step) {
	for _, s := range steps {
		t.Logf("%s => %s %q", s.label, s.answer, s.messages)
	}
}

func requireSame(t *testing.T, theirs, ours []step) {
	for i, want := range theirs[:min(len(theirs), len(ours))] {
		switch got := ours[i]; {
		case got.label != want.label:
			t.Errorf("the plays part at step %d: %q for Kafka, %q for brokerkit", i, want.label, got.label)
			return
		case got.answer != want.answer:
			t.Errorf("%s:\n    Kafka: %s %q\nbrokerkit: %s %q", want.label, want.answer, want.messages, got.answer, got.messages)
		case len(got.messages) < len(want.messages):
			t.Errorf("%s: Kafka explains %q, brokerkit only %q", want.label, want.messages, got.messages)
		}
	}
	if len(theirs) != len(ours) {
		t.Errorf("Kafka's play has %d steps, brokerkit's %d", len(theirs), len(ours))
	}
}

type apiVersion struct {
	api     kmsg.Key
	version int16
}

// coverage is the set of versions at which an answer of brokerkit's was recorded.
type coverage struct {
	mu   sync.Mutex
	seen map[apiVersion]bool
}

var compared = coverage{seen: map[apiVersion]bool{}}

func (c *coverage) add(api kmsg.Key, version int16) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[apiVersion{api, version}] = true
}

func (c *coverage) checkComplete() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var missing []string
	for _, api := range slices.Sorted(maps.Keys(advertised)) {
		for version := advertised[api].min; version <= advertised[api].max; version++ {
			if !c.seen[apiVersion{api, version}] {
				missing = append(missing, fmt.Sprintf("%s v%d", api.Name(), version))
			}
		}
	}
	if len(missing) > 0 {
		return fmt.Errorf("advertised, but compared by no script: %s", strings.Join(missing, ", "))
	}
	return nil
}
