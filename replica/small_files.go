package replica

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/google/btree"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// No other file repeats all that meta.properties and the catalog say, so one damaged byte
// in either is corrected from its checksum. A label has no checksum, and is held to the catalog.

// EditHint follows whatever is said of a meta.properties that does not match its checksum.
const EditHint = "to edit it by hand, remove its " + formats.ChecksumKey + " line too"

// rewriteIdentityIfDamaged writes meta.properties again if it was damaged or had no checksum. It waits for
// the first update, since a broker that refuses its store must leave the directory untouched.
func (d *Dir) rewriteIdentityIfDamaged() {
	integrity := d.identityIntegrity
	if integrity == formats.Intact {
		return
	}
	d.identityIntegrity = formats.Intact
	name := filepath.Join(d.Path, IdentityFile)
	if integrity == formats.Corrected {
		d.logger.Warn("corrected one damaged byte of a file: "+EditHint, "file", name)
	}
	if err := d.saveIdentity(*d.identity.Load(), int(d.format.Load())); err != nil {
		d.logger.Warn("could not write a file again with its checksum", "file", name, "err", err)
	}
}

// correctCatalog parses a catalog that has one byte wrong.
func correctCatalog(text []byte) (*btree.BTreeG[catalogLine], error) {
	if len(text) < checksumLineLength {
		return nil, errCatalogDamaged
	}
	body, last := text[:len(text)-checksumLineLength], text[len(text)-checksumLineLength:]
	bodies := [][]byte{body}
	if formats.Distance(last, appendChecksum(nil, body)) > 1 {
		sum, err := strconv.ParseUint(string(last[len("crc32 "):len(last)-1]), 16, 32)
		if err != nil {
			return nil, errCatalogDamaged
		}
		bodies = formats.Corrections(body, uint32(sum))
	}
	var sound []*btree.BTreeG[catalogLine]
	for _, body := range bodies {
		if lines, err := parseCatalog(append(body[:len(body):len(body)], appendChecksum(nil, body)...)); err == nil {
			sound = append(sound, lines)
		}
	}
	if len(sound) != 1 {
		return nil, errCatalogDamaged
	}
	return sound[0], nil
}

func encodePartitionMetadata(id brokerkit.TopicID) []byte {
	return fmt.Appendf(nil, "version: 0\ntopic_id: %s", id)
}

// isDamagedMetadata reports whether a label is nearly that of a topic. Ids are random, so
// another topic's differs in almost all of its 22 characters.
func isDamagedMetadata(text []byte, id brokerkit.TopicID) bool {
	const mostDamagedBytes = 4
	distance := formats.Distance(text, encodePartitionMetadata(id))
	return 0 < distance && distance <= mostDamagedBytes
}
