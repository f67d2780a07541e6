package zerocopy

import "io"

// maxKeptBytes is the most memory that a message holds on to across a Reset.
const maxKeptBytes = 1 << 20

// Message is bytes and regions to be sent in order. The zero value is empty,
// and [Message.Reset] makes one reusable. It is not safe for concurrent use.
type Message struct {
	bytes       []byte
	regions     []placedRegion
	regionBytes int64
}

// placedRegion is a region and the position in a message's bytes where it goes.
type placedRegion struct {
	at     int
	region Region
}

// AddBytes appends a copy of b.
func (m *Message) AddBytes(b []byte) { m.bytes = append(m.bytes, b...) }

// AddRegion appends r, which the message now owns: [Message.Reset] closes it.
func (m *Message) AddRegion(r Region) {
	m.regions = append(m.regions, placedRegion{at: len(m.bytes), region: r})
	m.regionBytes += r.n
}

// AddMessage moves the contents of other, a different message, to the end of m.
// It lets a frame's length be written once its body is known.
func (m *Message) AddMessage(other *Message) {
	for _, s := range other.regions {
		m.regions = append(m.regions, placedRegion{at: len(m.bytes) + s.at, region: s.region})
	}
	m.bytes = append(m.bytes, other.bytes...)
	m.regionBytes += other.regionBytes
	other.clear()
}

// Len returns the length of the whole message in bytes.
func (m *Message) Len() int64 { return int64(len(m.bytes)) + m.regionBytes }

// Send writes the message to w, and leaves it as it was.
//
// Bytes and regions under [MinSendfile] are gathered into as few writes as
// possible. Larger regions go by sendfile if w is a [net.Conn] that implements
// [syscall.Conn], and the bytes before them share their packets. Send honours
// the connection's write deadline, and closing the connection interrupts it.
//
// A file that ends inside its region gives [io.ErrUnexpectedEOF]. After any
// error part of the message may have been sent, so close the connection.
func (m *Message) Send(w io.Writer) (Sent, error) {
	s := newSender(w)
	at := 0
	for _, next := range m.regions {
		if next.region.n == 0 {
			continue
		}
		if err := s.sendBytes(m.bytes[at:next.at]); err != nil {
			return s.finish(err)
		}
		if err := s.sendRegion(next.region); err != nil {
			return s.finish(err)
		}
		at = next.at
	}
	return s.finish(s.sendLastBytes(m.bytes[at:]))
}

// Reset closes the message's regions and empties it.
func (m *Message) Reset() {
	for _, s := range m.regions {
		s.region.Close()
	}
	m.clear()
}

// clear empties the message without closing its regions.
func (m *Message) clear() {
	clear(m.regions)
	m.bytes = m.bytes[:0]
	m.regions = m.regions[:0]
	m.regionBytes = 0
	if cap(m.bytes) > maxKeptBytes {
		m.bytes = nil
	}
}
