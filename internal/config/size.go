package config

import (
	"fmt"
	"math"
	"strconv"
	"strings"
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
