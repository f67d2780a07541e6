// Package moving measures brokerkit import against MirrorMaker 2.
package moving
