package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Size is a number of bytes, written like "4GiB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	digits := strings.TrimRightFunc(typed, func(r rune) bool { return r < '0' || r > '9' })
	unit, known := map[string]float64{
		"": 1, "b": 1,
		"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
		"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
		"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
		"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	}[strings.ToLower(strings.TrimSpace(typed[len(digits):]))]
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || !known || number*unit < 1 || number*unit > math.MaxInt64/4 {
		return fmt.Errorf(`%q is not a size: write it like "512MiB" or "4GiB"`, text)
	}
	*s = Size(number * unit)
	return nil
}

func (s Size) String() string {
	value, unit := float64(s), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// Duration is a positive time span, written like "90s", "1h30m" or "7d". It is
// also a command-line flag.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	typed, scale := strings.ToLower(strings.ReplaceAll(text, " ", "")), time.Duration(1)
	if days, ok := strings.CutSuffix(typed, "d"); ok {
		typed, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(typed)
	if err != nil || parsed <= 0 || parsed > math.MaxInt64/48 {
		return fmt.Errorf(`%q is not a duration: write a number above zero and a unit, like "90s", "30m", "2h" or "7d"`, text)
	}
	*d = Duration(parsed * scale)
	return nil
}

// Type implements pflag.Value.
func (Duration) Type() string { return "duration" }

func (d Duration) String() string {
	if d == 0 {
		return ""
	}
	text := time.Duration(d).String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zero) {
			text = text[:len(text)-2]
		}
	}
	return text
}

// Count is a positive whole number.
type Count int

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a count: write a whole number above zero", text)
	}
	*c = Count(n)
	return nil
}
