package zerocopy_test

import (
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/zerocopy"
)

// A message frames part of a file. Given a socket in place of standard output,
// a large region would go by sendfile.
func Example() {
	f, err := os.CreateTemp("", "example")
	if err != nil {
		panic(err)
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.WriteString("one two three"); err != nil {
		panic(err)
	}

	var m zerocopy.Message
	defer m.Reset()
	m.AddBytes([]byte("<word>"))
	m.AddRegion(zerocopy.FileRegion(f, 4, 3))
	m.AddBytes([]byte("</word>\n"))
	sent, err := m.Send(os.Stdout)
	if err != nil {
		panic(err)
	}
	fmt.Printf("%+v\n", sent)
	// Output:
	// <word>two</word>
	// {Sendfile:0 Copied:3}
}
