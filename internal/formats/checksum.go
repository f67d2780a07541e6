package formats

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
)

// Corrections returns each text that differs from data in one byte and has the given CRC-32. If
// exactly one byte of data is damaged, the original is always among them. A chance match adds
// another about once in 16 million bytes, so the caller checks that a long text makes sense.
//
// A CRC is linear: the XOR of the CRCs of two texts of one length depends only on the XOR of the
// texts, which is the error. So this starts from that XOR and runs the CRC register backwards, a
// byte at a time. When it reaches the damaged byte, the register holds just that byte's error, and
// is below 256.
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

// Integrity is the result of checking a [DirectoryFile] against its checksum.
type Integrity int

const (
	// Intact means that the checksum matches.
	Intact Integrity = iota
	// Unchecked means that there is no checksum, as when an earlier release or a person wrote the file.
	Unchecked
	// Corrected means that one byte was wrong, and has been put right.
	Corrected
	// Mismatched means that more is wrong than can be corrected.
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
