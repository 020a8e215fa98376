package configfile

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Each value checks itself as it is decoded, so that its error comes with a line.

// OneOf stores text in value if it is one of choices. The error calls the value what.
func OneOf[T ~string](value *T, text, what string, choices ...string) error {
	if !slices.Contains(choices, text) {
		return fmt.Errorf("%q is not %s: %s", text, what, Suggest(text, choices))
	}
	*value = T(text)
	return nil
}

// Action is what a rule decides.
type Action string

// The values of Action.
const (
	Allow Action = "allow"
	Ask   Action = "ask"
	Deny  Action = "deny"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Action) UnmarshalText(text []byte) error {
	return OneOf(a, string(text), "an action", string(Allow), string(Ask), string(Deny))
}

// Path is absolute or starts with ~/. A relative path would depend on the
// project, which the agent can write.
type Path string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if !filepath.IsAbs(path) && !strings.HasPrefix(path+"/", "~/") {
		return errors.New("it is not a full path: start it with / or ~/") // omits the text, which may be a key pasted into key_file
	}
	*p = Path(path)
	return nil
}

// DefaultMaxCall limits how long a call to a gateway or vault lasts. An approval is
// valid until its call ends, and a guest might never end it.
const DefaultMaxCall = Duration(8 * time.Hour)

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
