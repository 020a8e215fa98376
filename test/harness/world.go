package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qubicle/internal/fsutil"
)

// WaitTimeout bounds every wait. It is no measure of speed. Only TestMain may change it.
var WaitTimeout = 2 * time.Minute

// Layers are the transports that every promise must hold on.
var Layers = []string{"sandbox", "qubes"}

// environ returns the whole environment of a user whose files are all under dir.
func environ(dir string) ([]string, error) {
	goProgram, _ := exec.LookPath("go")
	var err error
	for _, name := range []string{"home/.config/qubicle", "tmp", "qubes/dom0", "project", "run"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, name), 0o700))
	}
	const gitconfig = "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n"
	err = errors.Join(err, copySystemSearch(dir+"/home/.cache/qubicle"))
	// No prompt may find the real desktop of whoever runs the tests.
	err = errors.Join(err, os.WriteFile(dir+"/qubes/dom0/env", []byte("XDG_RUNTIME_DIR="+dir+"/run\nDISPLAY="+dir+"/none\n"), 0o600))
	return []string{
		"XDG_RUNTIME_DIR=" + dir + "/run",
		"HOME=" + dir + "/home", "TMPDIR=" + dir + "/tmp", "USER=" + os.Getenv("USER"), "LANG=C.UTF-8", "TERM=xterm",
		"PATH=" + Stage + "/bin:" + filepath.Dir(goProgram) + ":/usr/local/bin:/usr/bin:/bin",
		"CONFIG=" + dir + "/home/.config/qubicle/config.toml", "RUNS=" + dir + "/home/.local/state/qubicle/runs",
		"QREXEC_TEST_DIR=" + dir + "/qubes", "QREXEC_SERVICE_PATH=" + Source("qrexec-services/qubes-rpc"),
		"SOURCE=" + Source(""), "GORACE=atexit_sleep_ms=0 log_path=" + Stage + "/races/report",
	}, errors.Join(err, os.WriteFile(dir+"/home/.gitconfig", []byte(gitconfig), 0o600))
}

// World is a user with a home and an empty project, for tests that need more than
// a script. Dir holds the folders home, project, tmp, run and qubes.
type World struct {
	T   testing.TB
	Dir string
	Env []string
}

// NewWorld returns a world that is removed when the test ends.
func NewWorld(t testing.TB) *World {
	t.Helper()
	dir, err := os.MkdirTemp("", "world-") // short, for the sake of socket paths
	Must(t, err)
	w := &World{T: t, Dir: dir}
	w.Env, err = environ(dir)
	Must(t, err)
	t.Cleanup(func() { Must(t, fsutil.RemoveAll(dir)) })
	t.Cleanup(w.killPause)
	w.Env = withQrexec(t, t.Cleanup, w.Env)
	t.Cleanup(func() { killHolders(t, dir) })
	return w
}

// EachLayer runs test in a new world for every transport, which $L selects.
func EachLayer(t *testing.T, test func(*testing.T, *World)) {
	t.Parallel()
	for _, layer := range Layers {
		t.Run(layer, func(t *testing.T) {
			t.Parallel()
			w := NewWorld(t)
			w.Env = append(w.Env, "L=--layer="+layer)
			test(t, w)
		})
	}
}

// Path returns the absolute path of a name in the world's folder.
func (w *World) Path(name string) string { return filepath.Join(w.Dir, name) }

// Write writes a file in the world's folder, and creates the folders above it.
func (w *World) Write(name, content string) {
	w.T.Helper()
	Must(w.T, os.MkdirAll(filepath.Dir(w.Path(name)), 0o700))
	Must(w.T, os.WriteFile(w.Path(name), []byte(content), 0o600))
}

// Configure replaces the user's config file.
func (w *World) Configure(toml string) { w.Write("home/.config/qubicle/config.toml", toml) }

// Command returns a shell script that runs in the project.
func (w *World) Command(script string, args ...string) *exec.Cmd {
	cmd := exec.Command("bash", append([]string{"--norc", "-ec", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.Path("project"), w.Env, time.Second
	return cmd
}

// Sh runs a script that must succeed, and returns its stdout.
func (w *World) Sh(script string, args ...string) string {
	w.T.Helper()
	p := w.Start(script, args...)
	p.Exits(0)
	return p.Stdout.String()
}

// Leftovers lists the temporary folders that qubicle has left in the world at dir.
func Leftovers(dir string) []string {
	found, _ := filepath.Glob(dir + "/tmp/qubicle-*")
	return found
}

// Fingerprint describes every file and link below dir but the top .git. If
// strict, it takes in .git, folders, modes and times too.
func Fingerprint(dir string, strict bool) (string, error) {
	var out strings.Builder
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if !strict && path == dir+"/.git" && entry.IsDir() {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil || entry.IsDir() && !strict {
			return err
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		fmt.Fprintf(&out, "%q %q %.8x %t", path[len(dir):], target, sha256.Sum256(content), info.Mode()&0o100 != 0)
		if strict {
			fmt.Fprintf(&out, " %s %d", info.Mode(), info.ModTime().UnixNano())
		}
		out.WriteByte('\n')
		return err
	})
	return out.String(), err
}

// Fingerprint describes a folder of the world, as the function Fingerprint does.
func (w *World) Fingerprint(name string, strict bool) string {
	w.T.Helper()
	text, err := Fingerprint(w.Path(name), strict)
	Must(w.T, err)
	return text
}

// HasOnly checks the names in the project's top folder, sorted and separated by spaces.
func (w *World) HasOnly(names string) {
	w.T.Helper()
	Equal(w.T, w.Sh("ls -A | xargs"), names+"\n")
}
