package cli

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	"github.com/spf13/cobra"
)

// Escape returns text with everything that a terminal might act on, rather than show,
// spelled as in a Go string: controls, marks that reorder text, and bytes that are not UTF-8.
func Escape(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(text[:size])
		} else {
			quoted := strconv.QuoteToASCII(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return b.String()
}

// AddJSONFlag gives cmd and the commands beneath it --json.
func AddJSONFlag(cmd *cobra.Command) {
	cmd.PersistentFlags().Bool("json", false, "print JSON")
}

// Notef writes a line to standard error.
func Notef(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), Escape(fmt.Sprintf(format, args...)))
}

// A Printer buffers a command's output, and escapes all but what is given to
// [Printer.Data]. A failure to write is returned by [Printer.Flush].
type Printer struct {
	// WantsJSON is set by --json.
	WantsJSON bool

	w        *bufio.Writer
	terminal bool
	err      error
}

// NewPrinter returns a printer for cmd's standard output.
func NewPrinter(cmd *cobra.Command) *Printer {
	p := &Printer{w: bufio.NewWriterSize(cmd.OutOrStdout(), 64<<10)}
	p.WantsJSON, _ = cmd.Flags().GetBool("json") // false for a command that has no such flag
	if f, ok := cmd.OutOrStdout().(*os.File); ok {
		p.terminal = isatty.IsTerminal(f.Fd()) || isatty.IsCygwinTerminal(f.Fd())
	}
	return p
}

// Print prints a command's result: v under --json, and otherwise what text prints.
func Print(cmd *cobra.Command, v any, text func(*Printer)) error {
	p := NewPrinter(cmd)
	if p.WantsJSON {
		p.JSON(v)
	} else {
		text(p)
	}
	return p.Flush()
}

// Linef prints one line.
func (p *Printer) Linef(format string, args ...any) { p.Fields(fmt.Sprintf(format, args...)) }

// Fields prints one line, with a tab between each field and the next.
func (p *Printer) Fields(fields ...string) { writeFields(p.w, fields) }

func writeFields(w io.Writer, fields []string) {
	escaped := make([]string, len(fields))
	for i, field := range fields {
		escaped[i] = Escape(field)
	}
	fmt.Fprintln(w, strings.Join(escaped, "\t"))
}

// Table prints rows in columns, with a dash in each empty cell.
func (p *Printer) Table(rows [][]string) {
	table := tabwriter.NewWriter(p.w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(cell, "-")
		}
		writeFields(table, cells)
	}
	p.err = cmp.Or(p.err, table.Flush())
}

// Data prints a client's bytes: escaped for a terminal, and exactly for a pipe or a file.
func (p *Printer) Data(data []byte) {
	if p.terminal {
		p.Literal(Escape(string(data)))
	} else {
		_, _ = p.w.Write(data) // the writer keeps its error
	}
}

// Literal prints text that is the program's or the user's own, as it is.
func (p *Printer) Literal(text string) { _, _ = p.w.WriteString(text) }

// JSON prints v on one line.
func (p *Printer) JSON(v any) {
	encoder := json.NewEncoder(JSONWriter(p.w))
	encoder.SetEscapeHTML(false)
	p.err = cmp.Or(p.err, encoder.Encode(v))
}

// JSONWriter takes whole lines of JSON, and escapes in them all that [Escape] would. JSON
// itself lets through some of the characters that a terminal acts on.
func JSONWriter(w io.Writer) io.Writer { return jsonWriter{w} }

type jsonWriter struct{ io.Writer }

func (w jsonWriter) Write(line []byte) (int, error) {
	safe := make([]byte, 0, len(line))
	for _, r := range string(line) {
		if unicode.IsGraphic(r) || r == '\n' {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := w.Writer.Write(safe); err != nil {
		return 0, err
	}
	return len(line), nil
}

// Flush writes out what has been printed.
func (p *Printer) Flush() error { return cmp.Or(p.w.Flush(), p.err) }

// Count returns "1 topic" or "2 topics".
func Count[N int | int32 | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
