// Package overload checks that a broker with little memory keeps serving a well-behaved
// client while others send it the worst that they can.
package overload
