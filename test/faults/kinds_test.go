package faults

import "regexp"

type kind int

const (
	// Minor faults overlap freely, and destroy nothing.
	kill kind = iota
	pause
	partition
	oneWay
	storeLoss
	fullDisk
	reassign
	deletion

	// A round has at most one major fault.
	wipe
	deposedCoordinator
	runningFlip
	stoppedFlip
	flipEverywhere
	olderDirectory
	olderDirectoryInOutage
	restoredCopy
	restoredSnapshot
	lostMajority
	lastingFullDisk
	allDisksFull
	kinds
)

// names has the name of each kind, or of its two variants.
var names = [kinds][]string{
	kill: {"kill -9"}, pause: {"pause"}, partition: {"partition"}, oneWay: {"one-way partition"},
	storeLoss: {"loss of the store"}, fullDisk: {"full disk"}, reassign: {"reassignment"}, deletion: {"topic deletion"},

	wipe:                   {"wiped disk"},
	deposedCoordinator:     {"paused coordinator", "isolated coordinator"},
	runningFlip:            {"flipped bits under a running broker", "flipped bits just before kill -9"},
	stoppedFlip:            {"flipped bits after a clean stop", "flipped bits after kill -9"},
	flipEverywhere:         {"flipped bits on every stopped replica", "flipped bits on every running replica"},
	olderDirectory:         {"older cold copy of a directory", "older hot copy of a directory"},
	olderDirectoryInOutage: {"older cold copy of a directory, with all stopped", "older hot copy of a directory, with all stopped"},
	restoredCopy:           {"restored store copy", "restored store copy under running brokers"},
	restoredSnapshot:       {"restored snapshot of the store", "restored snapshot of the store under running brokers"},
	lostMajority:           {"loss of most voters' disks"},
	lastingFullDisk:        {"disk that stays full"},
	allDisksFull:           {"all disks full until a deletion", "all disks full until a lower retention"},
}

// A card is a kind in one of its variants.
type card struct {
	kind kind
	// hot selects the second variant, which for most kinds means that no broker is stopped cleanly first.
	hot bool
}

func (c card) String() string {
	if c.hot {
		return names[c.kind][1]
	}
	return names[c.kind][0]
}

// cards returns a store's major cards that -only admits, or its minor ones.
func cards(store string, major bool) (all []card) {
	for k := range kinds {
		if k.major() != major || k == lostMajority && store != "raft" {
			continue
		}
		for variant := range names[k] {
			if c := (card{k, variant == 1}); !major || regexp.MustCompile(*only).MatchString(c.String()) {
				all = append(all, c)
			}
		}
	}
	return all
}

func (k kind) major() bool { return k >= wipe }

// hasVictims reports whether the schedule aims a kind at particular brokers.
func (k kind) hasVictims() bool {
	switch k {
	case kill, pause, partition, oneWay, fullDisk, wipe, runningFlip, stoppedFlip, olderDirectory, olderDirectoryInOutage, lastingFullDisk:
		return true
	}
	return false
}

func (k kind) needsBackup() bool { return k >= olderDirectory && k <= restoredSnapshot }

func (k kind) revertsStore() bool { return k >= restoredCopy && k <= lostMajority }

// backupIsCold reports whether brokers are stopped for the backup.
func (c card) backupIsCold() bool {
	return c.kind == restoredCopy || !c.hot && (c.kind == olderDirectory || c.kind == olderDirectoryInOutage)
}
