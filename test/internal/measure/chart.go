package measure

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strconv"
	"strings"
)

// The chart's measures, in pixels. Ratios lie on a logarithmic axis from a half to 256.
const (
	labelWidth, rowHeight, top = 540, 16, 44
	perDoubling, doublings     = 40, 9
	chartWidth                 = labelWidth + doublings*perDoubling + 60
)

func xOf(ratio float64) float64 {
	return labelWidth + perDoubling*min(max(math.Log2(2*ratio), 0), doublings)
}

// chart draws, as SVG, a bar for the ratio of each published row.
func chart(rows []row) ([]byte, error) {
	var bars bytes.Buffer
	y := top
	for _, r := range rows {
		ratio, err := parseRatio(r[ratioColumn])
		if err != nil {
			return nil, err
		}
		colour := "#2b7bba"
		if ratio < 1 {
			colour = "#d9730d"
		}
		peer := strings.Fields(r[peerColumn])
		label := fmt.Sprintf("%s: %s (%s)", r[workColumn], r[unitColumn], strings.Join(peer[:len(peer)-2], " "))
		left, right := min(xOf(1), xOf(ratio)), max(xOf(1), xOf(ratio))
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labelWidth-6, y+11, html.EscapeString(label))
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="11" fill="%s"/>`, left, y+2, right-left, colour)
		fmt.Fprintf(&bars, `<text x="%.1f" y="%d">%s</text>`+"\n", right+5, y+11, r[ratioColumn])
		y += rowHeight
	}

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="11">`+"\n", chartWidth, y+8)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	fmt.Fprintf(&svg, `<text x="%d" y="16" text-anchor="middle" font-size="13">%s</text>`+"\n", chartWidth/2,
		"How many times better than the peer. Orange bars are worse, and stop at 0.5x.")
	for i := range doublings + 1 {
		ratio := math.Ldexp(0.5, i)
		fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%[1]g" y="%[4]d" text-anchor="middle">%gx</text>`+"\n", xOf(ratio), top-2, y, top-6, ratio)
	}
	svg.Write(bars.Bytes())
	svg.WriteString("</svg>\n")
	return svg.Bytes(), nil
}

func parseRatio(cell string) (float64, error) {
	return strconv.ParseFloat(strings.ReplaceAll(strings.TrimSuffix(cell, "x"), ",", ""), 64)
}
