// Package upgrade tests a rolling upgrade from the last release, and the way back, with
// processes of both releases.
package upgrade
