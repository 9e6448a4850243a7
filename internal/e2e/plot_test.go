//go:build integration && linux

package e2e

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

type curve struct {
	name   string
	points [][2]float64
}

// plot draws curves as SVG, on a background of its own so that it reads on any page.
func plot(title, xLabel, yLabel string, curves []curve) []byte {
	const width, height, left, right, top, bottom = 720.0, 320.0, 56.0, 700.0, 44.0, 272.0
	var minX, maxX, maxY float64
	for _, c := range curves {
		for _, p := range c.points {
			minX, maxX, maxY = min(minX, p[0]), max(maxX, p[0]), max(maxY, p[1])
		}
	}
	stepX, stepY := tickStep(maxX-minX), tickStep(maxY)
	maxY = math.Ceil(maxY/stepY) * stepY
	x := func(v float64) float64 { return left + (v-minX)/(maxX-minX)*(right-left) }
	y := func(v float64) float64 { return bottom - v/maxY*(bottom-top) }
	legend := top + 18
	if last := curves[0].points; last[len(last)-1][1] > maxY/2 { // the curves end where it would be
		legend = bottom - 18*float64(len(curves))
	}
	var out bytes.Buffer
	text := func(x, y float64, attributes string, content any) {
		fmt.Fprintf(&out, `<text x="%.0f" y="%.0f" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(fmt.Sprint(content)))
	}
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %v %v" font-family="sans-serif" font-size="12" fill="#333">`+"\n", width, height)
	fmt.Fprintln(&out, `<rect width="100%" height="100%" fill="#fff"/>`)
	text(left, 24, `font-size="14" font-weight="bold"`, title)
	text((left+right)/2, height-10, `text-anchor="middle"`, xLabel)
	text(-(top+bottom)/2, 16, `text-anchor="middle" transform="rotate(-90)"`, yLabel)
	for v := 0.0; v <= maxY; v += stepY {
		fmt.Fprintf(&out, `<path d="M%v %.0fH%v" stroke="#ddd"/>`+"\n", left, y(v), right)
		text(left-8, y(v)+4, `text-anchor="end"`, float32(v))
	}
	for v := 0.0; v <= maxX; v += stepX {
		text(x(v), bottom+18, `text-anchor="middle"`, float32(v))
	}
	for i, c := range curves {
		colour := []string{"#d55e00", "#0072b2", "#009e73"}[i]
		fmt.Fprintf(&out, `<polyline fill="none" stroke="%s" stroke-width="2" points="`, colour)
		for _, p := range c.points {
			fmt.Fprintf(&out, "%.0f,%.0f ", x(p[0]), y(p[1]))
		}
		fmt.Fprintln(&out, `"/>`)
		text(right, legend+18*float64(i), `text-anchor="end" font-weight="bold" fill="`+colour+`"`, c.name)
	}
	return append(out.Bytes(), "</svg>\n"...)
}

// tickStep returns a round step that gives about five ticks.
func tickStep(span float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(span/5)))
	for _, multiple := range []float64{1, 2, 5} {
		if span/(multiple*power) <= 7 {
			return multiple * power
		}
	}
	return 10 * power
}
