// Package endurance holds benchmarks of a broker's process against itself: late in a long
// run against early, with troublesome readers against without, and large against small.
package endurance
