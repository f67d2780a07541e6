package proc

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// CPU returns the user and system time of all the process's threads, to the nanosecond.
func (p *Process) CPU() (time.Duration, error) {
	select {
	case <-p.done:
		return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime(), nil
	default:
	}
	const schedulerClock = 2 // what clock_getcpuclockid(3) selects
	var spent unix.Timespec
	err := unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &spent)
	return time.Duration(spent.Nano()), err
}

// Resident returns the bytes of memory that the process has in use, mapped files included.
func (p *Process) Resident() (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib int64
	_, err = fmt.Sscan(rest, &kib)
	return kib << 10, err
}

// Freeze takes the process off the CPU until [Process.Thaw].
func (p *Process) Freeze() error { return p.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen process go on.
func (p *Process) Thaw() error { return p.Signal(syscall.SIGCONT) }
