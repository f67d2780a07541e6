// Package logs measures package log against other logs for Go, against Pebble, and against the system
// calls that any log must make.
package logs
