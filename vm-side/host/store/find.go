package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/syntax"
	"qubicle/internal/xdg"
)

// Find returns the run that the user means by a name or by the start of an ID,
// with an optional @N. A run that exists but cannot be read comes with the error,
// and can still be dropped.
func Find(typed string) (*Run, error) {
	name, suffix, hasNumber := strings.Cut(typed, "@")
	number, err := strconv.Atoi(suffix)
	if hasNumber && (err != nil || number < 1) {
		return nil, failure.Hint(fmt.Errorf("%q names no checkpoint", typed), "write it like %s@3; qubicle show %[1]s lists the checkpoints", name)
	}
	r := findByName(name)
	if r == nil {
		r, err = findByID(name)
		if err != nil && r == nil {
			return nil, cmp.Or(explainGroup(name), err)
		} else if err != nil {
			return r, err
		}
	}
	if err := r.Select(number); err != nil {
		return nil, err
	}
	return r, nil
}

func findByID(prefix string) (*Run, error) {
	names, err := ids()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(id string) bool { return prefix == "" || prefix == commandPrefix || !strings.HasPrefix(id, prefix) })
	if len(names) > 1 {
		return nil, failure.Hint(fmt.Errorf("%q could mean any of %s", prefix, strings.Join(names, ", ")), "type more of the name")
	}
	if len(names) == 1 {
		if r, err := open(names[0]); !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return nil, failure.Hint(fmt.Errorf("there is no run %q", prefix), "qubicle list --all shows the runs")
}

// CheckName returns an error unless name can name a run.
func CheckName(name string) error {
	if !syntax.IsProfile(name) || isID(name) {
		return failure.Hint(fmt.Errorf("%q cannot name a run", name),
			"use up to 32 letters, digits, _ and -, start with a letter or digit, and do not make it look like a run's ID")
	}
	return nil
}

func isID(text string) bool {
	return len(text) == IDLength && syntax.LowerHex.Matches(strings.TrimPrefix(text, commandPrefix))
}

// For each name that was ever given, a link in this folder leads to the newest run with it.
func namesDir() string { return filepath.Join(xdg.State(), "names") }

// claimName refuses a name that a live run has. A run that has ended gives its name up.
func (r *Run) claimName() error {
	if r.Name == "" {
		return nil
	}
	if r.Session {
		return r.claimSession()
	}
	if err := CheckName(r.Name); err != nil {
		return err
	}
	if err := os.MkdirAll(namesDir(), 0o700); err != nil {
		return err
	}
	held, err := lock.Wait(namesDir())
	if err != nil {
		return err
	}
	defer held.Close()
	link := filepath.Join(namesDir(), r.Name)
	if other, _ := os.Readlink(link); other != "" && lock.Held(filepath.Join(root(), other)) {
		return failure.Hint(fmt.Errorf("the live run %s is already named %s", other, r.Name), "choose another name, or run: qubicle stop %s", r.Name)
	}
	_ = os.Remove(link) // if it stays, Symlink says so
	return os.Symlink(r.ID, link)
}

// releaseName leaves a link that has passed to a newer run alone.
func (r *Run) releaseName() {
	link := filepath.Join(namesDir(), r.Name)
	if r.Session {
		link = sessionLink(string(r.Project), r.Name)
	}
	if id, _ := os.Readlink(link); r.Name != "" && id == r.ID {
		_ = os.Remove(link)
	}
}

// findByName returns the newest run with this name, or nil. It prefers a run of the
// project around the current folder.
func findByName(name string) *Run {
	if CheckName(name) != nil || !fsutil.Exists(namesDir()) {
		return nil
	}
	cwd, _ := os.Getwd()
	isHere := func(r *Run) bool { return fsutil.Within(fsutil.Real(cwd), string(r.Project)) }
	if session := FindSession(fsutil.Real(cwd), name); session != nil && session.Reload() == nil {
		return session
	}
	if id, err := os.Readlink(filepath.Join(namesDir(), name)); err == nil {
		r, err := open(id)
		if _, unreadable := errors.AsType[*Unreadable](err); unreadable {
			return nil // an older run of that name is not what the user means
		}
		if err == nil && isHere(r) {
			return r
		}
	}
	named, _, _ := List("")
	named = slices.DeleteFunc(named, func(r *Run) bool { return r.Name != name })
	if len(named) == 0 {
		return nil
	}
	return named[max(slices.IndexFunc(named, isHere), 0)]
}
