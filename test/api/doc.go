// Package api holds the product to its promise that a program written against one release
// compiles against every later one.
//
// The directory api at the top of the repository has a file for each public package: its
// exported declarations, as Go without bodies. The test compares each with the package
// through apidiff. It fails on an incompatible change, and on an addition that has not
// been recorded:
//
//	test/run ./api -update
package api
