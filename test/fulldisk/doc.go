// Package fulldisk runs brokers as processes on small file systems of their own, and fills
// them: with records, and as another program would. Every setting is the default.
package fulldisk
