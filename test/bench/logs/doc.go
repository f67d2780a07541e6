// Package logs measures package log against other logs for Go, and against the system
// calls that any log must make.
package logs
