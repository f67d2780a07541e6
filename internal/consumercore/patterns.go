package consumercore

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

const (
	// MaxPatternSize bounds a pattern with its repetitions written out, and so the cost of a match.
	MaxPatternSize = 1 << 16
	// minPatternInterval is the least time between two jobs for one pattern.
	minPatternInterval = time.Second
	// maxPatternAge is when a pattern is matched again although no topic has come or gone, since
	// its members' rights may have changed.
	maxPatternAge = 10 * time.Minute
)

// A pattern is a regular expression that members subscribe to. It exists while a member has it
// or the journal has its topics.
type pattern struct {
	members  int
	resolved bool     // whether the journal has its topics
	topics   []string // sorted
	// namesHash and matchedAt say against which topics it was last matched, and when. A match that
	// finds nothing new updates them without a record.
	namesHash int64
	matchedAt time.Time
	job       *PatternJob // nil unless one is running
	triedAt   time.Time   // when its last job ended, whatever the outcome; zero if none has
}

func (g *Group) ensurePattern(text string) *pattern {
	p := g.patterns[text]
	if p == nil {
		p = new(pattern)
		g.patterns[text] = p
		g.bytes += estimatePatternBytes(text)
	}
	return p
}

func (g *Group) dropPatternIfUnused(text string) {
	if p := g.patterns[text]; p.members == 0 && !p.resolved {
		delete(g.patterns, text)
		g.bytes -= estimatePatternBytes(text)
		g.deletions++
	}
}

func (g *Group) topicsMatching(text string) []string {
	if p := g.patterns[text]; p != nil {
		return p.topics
	}
	return nil
}

func (g *Group) awaitsFirstMatch(text string) bool {
	p := g.patterns[text]
	return text != "" && (p == nil || !p.resolved && p.triedAt.IsZero())
}

// checkPattern only parses, since compiling can take far longer.
func checkPattern(text string) error {
	if len(text) > MaxNameBytes {
		return fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrInvalidPattern, len(text), MaxNameBytes)
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return fmt.Errorf("%w: %.255q", ErrInvalidPattern, err.Error())
	}
	if size := expandedSize(tree); size > MaxPatternSize {
		return fmt.Errorf("%w: it expands to %d terms, and the limit is %d", ErrInvalidPattern, size, MaxPatternSize)
	}
	return nil
}

func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(re.Min, re.Max, 1)
}

// A PatternJob finds the topics that match one pattern.
type PatternJob struct {
	text        string
	topics      *Topics
	mayDescribe func(topic string) bool
	matched     []string
	err         error
}

// StartPatternJob returns the job for a member's pattern, or nil if none is due. The job leaves out
// the topics that mayDescribe refuses, unless that is nil. Its outcome must go to FinishPatternJob.
func (g *Group) StartPatternJob(env Env, memberID string, mayDescribe func(topic string) bool) *PatternJob {
	m := g.members[memberID]
	if m == nil || m.subscription.pattern == "" {
		return nil
	}
	p := g.patterns[m.subscription.pattern]
	age := env.Now.Sub(p.matchedAt).Abs() // another coordinator's clock may have been ahead
	due := !p.resolved || age >= maxPatternAge || p.namesHash != env.Topics.namesHash
	if !due || p.job != nil || env.Now.Sub(p.triedAt) < minPatternInterval {
		return nil
	}
	p.job = &PatternJob{text: m.subscription.pattern, topics: env.Topics, mayDescribe: mayDescribe, err: errUnfinished}
	return p.job
}

// Run does the work. It does not touch the group.
func (j *PatternJob) Run() { j.err = guard.Call("the authorizer", j.match) }

func (j *PatternJob) match() error {
	if err := checkPattern(j.text); err != nil {
		return err // it comes from a journal that another program wrote
	}
	re, err := regexp.Compile(j.text)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidPattern, err)
	}
	re.Longest() // so that a match of the whole name is found if there is one
	for name := range j.topics.byName {
		span := re.FindStringIndex(name)
		matches := span != nil && span[1]-span[0] == len(name)
		if matches && (j.mayDescribe == nil || j.mayDescribe(name)) {
			j.matched = append(j.matched, name)
		}
	}
	slices.Sort(j.matched)
	return nil
}

// FinishPatternJob returns the changes that store what a job found, or the job's error.
func (g *Group) FinishPatternJob(env Env, j *PatternJob) ([]Change, error) {
	p := g.patterns[j.text]
	if p == nil || p.job != j {
		return nil, nil // its members have gone
	}
	p.job = nil
	p.triedAt = env.Now
	if j.err != nil {
		return nil, fmt.Errorf("matching %.255q: %w", j.text, j.err)
	}
	if p.resolved && slices.Equal(p.topics, j.matched) {
		p.namesHash, p.matchedAt = j.topics.namesHash, env.Now
		return nil, nil
	}
	d := decision{group: g, env: env}
	d.add(Change{kind: patternKey, name: j.text, topics: j.matched, hash: j.topics.namesHash, time: AsStored(env.Now)})
	d.replaceTopics(p.topics, j.matched)
	d.raiseEpochIfNeeded()
	return d.changes, nil
}
