//go:build !linux && !darwin

package server

func descriptorLimit() (n int, known bool) { return 0, false }
