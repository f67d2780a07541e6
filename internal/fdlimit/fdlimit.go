// Package fdlimit divides the process's file descriptors between logs and connections.
package fdlimit

const (
	// minForLogs is what logs get however low the limit is, and where it is not known.
	minForLogs = 512
	maxForLogs = 16384
	// forOthers is left for what is neither a log nor a client's connection.
	forOthers = 512
)

// ForLogs returns how many segment files a pool keeps open unless it is told: a quarter of the
// process's limit, or less if that leaves no room for so many connections.
func ForLogs(connections int) int {
	limit, _ := processLimit()
	return forLogs(limit, connections)
}

func forLogs(limit, connections int) int {
	return max(minForLogs, min(limit/4, limit-connections-forOthers, maxForLogs))
}

// ForConnections returns how many of the wanted connections fit beside the logs' open files.
// They get at least a quarter of the limit.
func ForConnections(wanted, logFiles int) int {
	limit, known := processLimit()
	if !known {
		return wanted
	}
	return forConnections(limit, wanted, logFiles)
}

func forConnections(limit, wanted, logFiles int) int {
	return min(wanted, max(limit-logFiles-forOthers, limit/4))
}
