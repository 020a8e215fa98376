// Package reap kills agents' disposables that have outlived their limit. Qubes itself ends a
// disposable only when the disposable ends its call.
package reap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"qubicle/dom0/qubesd"
	"qubicle/internal/failure"
	"qubicle/policy"
)

const (
	maxLifeFeature = "qubicle-max-life" // on the template, in seconds
	defaultMaxLife = 8 * time.Hour

	// A preloaded disposable may wait for days, and Qubes does not record when
	// that ended. So we note on the qube when we first saw it in use.
	inUseFeature     = "qubicle-in-use-since"
	preloadedFeature = "preload-dispvm-completed"
)

// Overdue is a disposable that has outlived its limit. Times are in seconds.
type Overdue struct {
	Qube  string `json:"qube"`
	Age   int64  `json:"age"`
	Limit int64  `json:"limit"`
}

// Run kills the overdue disposables and returns them. A dry run changes nothing. An error with one
// qube does not stop the others from being checked.
func Run(now time.Time, dry bool) ([]Overdue, error) {
	system, err := qubesd.System()
	if err != nil {
		return nil, err
	}
	reaped := []Overdue{}
	var errs []error
	succeeded := func(err error) bool {
		if err != nil && !qubesd.Gone(err) {
			errs = append(errs, err)
		}
		return err == nil
	}
	for _, name := range system.Names() {
		if q := system[name]; q.Type != "DispVM" || !q.Has(policy.TagAgent) || q.PowerState == "Halted" {
			continue
		}
		since, err := inUseSince(name, now.Unix(), dry)
		if !succeeded(err) {
			continue
		}
		limit, err := maxLife(name)
		_ = succeeded(err) // an invalid limit is reported, and the default still applies
		if limit == 0 {
			continue
		}
		if age := now.Unix() - since; age > limit && (dry || succeeded(qubesd.Kill(name))) {
			reaped = append(reaped, Overdue{name, age, limit})
		}
	}
	return reaped, errors.Join(errs...)
}

// inUseSince returns now for a disposable that is not yet in use.
func inUseSince(name string, now int64, dry bool) (int64, error) {
	if idle, err := qubesd.Preloaded(name); idle || err != nil {
		return now, err
	}
	start, err := qubesd.Get(name, "start_time")
	if start.Value == "" || err != nil {
		return now, err
	}
	preloaded, err := qubesd.Feature(name, preloadedFeature)
	if err != nil {
		return now, err
	}
	since := start.Value
	if preloaded != "" {
		since, err = qubesd.Feature(name, inUseFeature)
		if err != nil || since == "" && dry {
			return now, err
		}
		if since == "" {
			return now, qubesd.SetFeature(name, inUseFeature, strconv.FormatInt(now, 10))
		}
	}
	seconds, err := strconv.ParseFloat(since, 64)
	if err != nil {
		return now, fmt.Errorf("cannot tell the age of %s: %w", name, err)
	}
	return int64(seconds), nil
}

// maxLife returns a disposable's limit, or 0 if qubesd did not answer. For an invalid limit it
// returns the default together with an error, so that a typo does not remove the limit.
func maxLife(name string) (int64, error) {
	template, err := qubesd.Get(name, "template")
	if err != nil {
		return 0, err
	}
	text, err := qubesd.Feature(template.Value, maxLifeFeature)
	if err != nil {
		return 0, err
	}
	fallback := int64(defaultMaxLife.Seconds())
	if text == "" {
		return fallback, nil
	}
	seconds, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || seconds <= 0 {
		return fallback, failure.Hint(fmt.Errorf("%s of %s is %q, so the default applies", maxLifeFeature, template.Value, text),
			"give it in seconds: qvm-features %s %s %d", template.Value, maxLifeFeature, fallback)
	}
	return seconds, nil
}
