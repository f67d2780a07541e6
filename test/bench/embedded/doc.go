// Package embedded holds benchmarks of a broker inside a program, against others that
// run inside one.
package embedded
