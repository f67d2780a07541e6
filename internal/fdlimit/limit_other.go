//go:build !linux && !darwin

package fdlimit

func processLimit() (n int, known bool) { return 0, false }
