package formats

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
)

// Corrections returns each text that differs from data in one byte and has the given CRC-32.
// A damaged byte always gives the original among them. A chance match adds another about
// once in 16 million bytes, so the caller checks that a long text makes sense.
//
// A CRC is linear: the difference between two is the CRC of the error alone. Running the
// register backwards from that difference leaves just the error's byte when it reaches it.
func Corrections(data []byte, sum uint32) (texts [][]byte) {
	register := crc32.ChecksumIEEE(data) ^ sum
	for i := len(data) - 1; i >= 0 && register != 0; i-- {
		for range 8 {
			if register&(1<<31) != 0 {
				register = (register^crc32.IEEE)<<1 | 1
			} else {
				register <<= 1
			}
		}
		if register <= 0xff {
			text := slices.Clone(data)
			text[i] ^= byte(register)
			texts = append(texts, text)
		}
	}
	return texts
}

// Distance returns how many bytes differ, or are in only one of the two.
func Distance(a, b []byte) int {
	n := max(len(a), len(b))
	for i := range min(len(a), len(b)) {
		if a[i] == b[i] {
			n--
		}
	}
	return n
}

// ChecksumKey begins the first line of a [DirectoryFile], whose value is the CRC-32 of the
// other lines. Earlier releases and Kafka ignore it. It comes first so that damage to its
// line can spoil no other value.
const ChecksumKey = "brokerkit.checksum"

// Integrity is how a [DirectoryFile] stands to its checksum.
type Integrity int

const (
	// Intact matches it.
	Intact Integrity = iota
	// Unchecked has none, as from an earlier release or a person.
	Unchecked
	// Corrected had one byte wrong.
	Corrected
	// Mismatched has more wrong than that.
	Mismatched
)

func checksumLine(body []byte) []byte {
	return fmt.Appendf(nil, "%s=%08x\n", ChecksumKey, crc32.ChecksumIEEE(body))
}

// AddChecksum returns the text of a [DirectoryFile] that has the given lines.
func AddChecksum(body []byte) []byte { return append(checksumLine(body), body...) }

// CheckText returns the lines of a [DirectoryFile], corrected if they can be.
func CheckText(text []byte) ([]byte, Integrity) {
	length := len(checksumLine(nil))
	if len(text) < length {
		return text, Unchecked
	}
	line, body := text[:length], text[length:]
	switch Distance(line, checksumLine(body)) {
	case 0:
		return body, Intact
	case 1:
		return body, Corrected
	}
	digits, found := bytes.CutPrefix(line, []byte(ChecksumKey+"="))
	if !found {
		return text, Unchecked
	}
	sum, err := strconv.ParseUint(string(digits[:len(digits)-1]), 16, 32)
	if texts := Corrections(body, uint32(sum)); err == nil && len(texts) == 1 {
		return texts[0], Corrected
	}
	return text, Mismatched
}
