package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

// attempt is one fault being applied. It fails the run unless it has taken effect.
type attempt struct {
	*load
	fault
	rng     *rand.Rand
	targets []*node
	// struck lets the round's other faults begin. The fault's end does so too.
	struck func()
	// conclude, if set, runs once the round's faults have ended: it does what the manual
	// asks of an operator, or waits for a repair.
	conclude func() error
	// cleanUp, if set, runs once the cluster has recovered.
	cleanUp func() error
}

func (l *load) newAttempt(f fault, ranked []*node) *attempt {
	a := &attempt{load: l, fault: f, rng: rand.New(rand.NewPCG(f.seed, 0))}
	for _, rank := range f.victims {
		a.targets = append(a.targets, ranked[rank])
	}
	return a
}

// ranked returns the nodes, beginning with the controller.
func (c *cluster) ranked() []*node {
	md, err := c.nodes[0].metadata()
	first := 0
	if err == nil { // otherwise any order will do
		first = max(0, int(md.ControllerID)-1)
	}
	return slices.Concat(c.nodes[first:], c.nodes[:first])
}

// playRound takes a round's backups, applies its faults, ends them, and waits for the
// cluster to recover.
func (l *load) playRound(r round) error {
	if !r.staysFull {
		if err := l.endLastingFullDisk(); err != nil {
			return err
		}
	}
	ranked := l.ranked()
	for _, f := range r.backups {
		if err := l.newAttempt(f, ranked).takeBackup(); err != nil {
			return fmt.Errorf("the backup for %q: %w", f.card, err)
		}
	}
	var running sync.WaitGroup
	var attempts []*attempt
	for _, f := range r.faults {
		a, struck := l.newAttempt(f, ranked), make(chan struct{})
		a.struck = sync.OnceFunc(func() { close(struck) })
		attempts = append(attempts, a)
		running.Go(func() {
			defer a.struck()
			if err := a.apply(); err != nil {
				l.fail(fmt.Errorf("%v: %w", f.card, err))
			}
		})
		if f.kind.major() {
			<-struck
		}
	}
	running.Wait()
	if err := l.ctx.Err(); err != nil {
		return err
	}
	first := attempts[0]
	if first.conclude != nil {
		if err := first.conclude(); err != nil {
			return fmt.Errorf("after %v: %w", first.card, err)
		}
	}
	if err := l.awaitRecovery(); err != nil || first.cleanUp == nil {
		return err
	}
	return first.cleanUp()
}

func (a *attempt) apply() error {
	if !sleep(a.ctx, a.after) {
		return nil
	}
	if b := a.backups[a.seed]; b != nil && b.node != nil { // the ranks have changed since
		a.targets = []*node{b.node}
	}
	what := a.String()
	for _, n := range a.targets {
		what += fmt.Sprint(" ", n.id)
	}
	a.record(history.Event{Kind: history.Fault, Text: timeOfDay() + what})
	defer a.note("end of %s", what)
	return [kinds]func() error{
		kill: a.kill, pause: a.pause, partition: a.partition, oneWay: a.oneWay, storeLoss: a.loseStore,
		fullDisk: a.fillBriefly, reassign: a.reassign, deletion: a.recreate,
		wipe: a.wipe, deposedCoordinator: a.deposeCoordinator,
		runningFlip: a.flipRunning, stoppedFlip: a.flipStopped, flipEverywhere: a.flipEverywhere,
		olderDirectory: a.revertDirectory, olderDirectoryInOutage: a.revertDirectoryInOutage,
		restoredCopy: a.restoreCopy, restoredSnapshot: a.restoreSnapshot, lostMajority: a.loseMajority,
		lastingFullDisk: a.fillForRounds, allDisksFull: a.fillAll,
	}[a.kind]()
}

func (a *attempt) coin() bool { return a.rng.IntN(2) == 0 }

func shuffled[T any](rng *rand.Rand, all []T) []T {
	all = slices.Clone(all)
	rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}
