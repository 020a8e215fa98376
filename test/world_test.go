package test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"qubicle/internal/fsutil"
)

// patience bounds every wait. It is no measure of speed.
const patience = 2 * time.Minute

// layers are the transports that every promise must hold on.
var layers = []string{"sandbox", "qubes"}

// environ returns the whole environment of a user whose files are all under dir.
func environ(dir string) ([]string, error) {
	goProgram, _ := exec.LookPath("go")
	var err error
	for _, name := range []string{"home/.config/qubicle", "tmp", "bed/dom0", "project", "run"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(dir, name), 0o700))
	}
	const gitconfig = "[user]\nname = Tester\nemail = tester@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n"
	// No prompt may find the real desktop of whoever runs the tests.
	err = errors.Join(err, os.WriteFile(dir+"/bed/dom0/env", []byte("XDG_RUNTIME_DIR="+dir+"/run\nDISPLAY="+dir+"/none\n"), 0o600))
	return []string{
		"XDG_RUNTIME_DIR=" + dir + "/run",
		"HOME=" + dir + "/home", "TMPDIR=" + dir + "/tmp", "USER=" + os.Getenv("USER"), "LANG=C.UTF-8", "TERM=xterm",
		"PATH=" + stage + "/bin:" + filepath.Dir(goProgram) + ":/usr/local/bin:/usr/bin:/bin",
		"CONFIG=" + dir + "/home/.config/qubicle/config.toml", "RUNS=" + dir + "/home/.local/state/qubicle/runs",
		"QREXEC_BED=" + dir + "/bed", "QREXEC_SERVICE_PATH=" + source("qrexec-services/qubes-rpc"),
		"SOURCE=" + source(""), "GORACE=atexit_sleep_ms=0 log_path=" + stage + "/races/report",
	}, errors.Join(err, os.WriteFile(dir+"/home/.gitconfig", []byte(gitconfig), 0o600))
}

// world is a user with a home and an empty project, for tests that need more than a script.
type world struct {
	t   testing.TB
	dir string
	env []string
}

func newWorld(t testing.TB) *world {
	t.Helper()
	dir, err := os.MkdirTemp("", "world-") // short, for the sake of socket paths
	must(t, err)
	w := &world{t: t, dir: dir}
	w.env, err = environ(dir)
	must(t, err)
	t.Cleanup(func() { must(t, fsutil.RemoveAll(dir)) })
	w.env = withQrexec(t, t.Cleanup, w.env)
	return w
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eachLayer runs test in a new world for every transport, which $L selects.
func eachLayer(t *testing.T, test func(*testing.T, *world)) {
	t.Parallel()
	for _, layer := range layers {
		t.Run(layer, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.env = append(w.env, "L=--layer="+layer)
			test(t, w)
		})
	}
}

func (w *world) path(name string) string { return filepath.Join(w.dir, name) }

func (w *world) write(name, content string) {
	w.t.Helper()
	must(w.t, os.MkdirAll(filepath.Dir(w.path(name)), 0o700))
	must(w.t, os.WriteFile(w.path(name), []byte(content), 0o600))
}

func (w *world) configure(toml string) { w.write("home/.config/qubicle/config.toml", toml) }

// command returns a shell script that runs in the project.
func (w *world) command(script string, args ...string) *exec.Cmd {
	cmd := exec.Command("bash", append([]string{"--norc", "-ec", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = w.path("project"), w.env, time.Second
	return cmd
}

// sh runs a script that must succeed, and returns its stdout.
func (w *world) sh(script string, args ...string) string {
	w.t.Helper()
	p := w.start(script, args...)
	p.exits(0)
	return p.stdout.String()
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	done           chan struct{}
}

func (w *world) start(script string, args ...string) *process {
	w.t.Helper()
	p := &process{cmd: w.command(script, args...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	must(w.t, p.cmd.Start())
	return w.watch(p)
}

func (w *world) watch(p *process) *process {
	p.t, p.done = w.t, make(chan struct{})
	go func() {
		_ = p.cmd.Wait()
		close(p.done)
	}()
	w.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.done
	})
	return p
}

func (p *process) String() string {
	return fmt.Sprintf("%q\nstdout: %.3000q\nstderr: %.3000s", p.cmd.Args[min(3, len(p.cmd.Args)-1):], &p.stdout, &p.stderr)
}

// status waits for the end.
func (p *process) status() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("still running: %s", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// exits waits for the status, and checks that stderr has each of said.
func (p *process) exits(status int, said ...string) {
	p.t.Helper()
	if got := p.status(); got != status {
		p.t.Fatalf("status %d, want %d: %s", got, status, p)
	}
	for _, text := range said {
		if !strings.Contains(p.stderr.String(), text) {
			p.t.Fatalf("stderr lacks %q: %s", text, p)
		}
	}
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) prints(text string) {
	p.t.Helper()
	eventually(p.t, func() bool { return strings.Contains(p.stdout.String(), text) }, "%q from %s", text, p)
}

func eventually(t testing.TB, holds func() bool, format string, args ...any) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for "+format, args...)
		}
	}
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got:\n%v\nwant:\n%v", got, want)
	}
}

// descendants returns the processes below pid, by ID, with their command lines.
func descendants(pid int) map[int]string {
	found := map[int]string{}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, field := range strings.Fields(string(children)) {
			child, _ := strconv.Atoi(field)
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
			found[child] = strings.ReplaceAll(string(line), "\x00", " ")
			maps.Copy(found, descendants(child))
			maps.Copy(found, behind(found[child]))
		}
	}
	return found
}

// below returns the oldest process under p whose command line holds text.
func (p *process) below(text string) int {
	p.t.Helper()
	return oldestBelow(p.t, p.cmd.Process.Pid, fmt.Sprintf("%q under %s", text, p), func(_ int, line string) bool {
		return strings.Contains(line, text) && !strings.HasPrefix(line, "bash")
	})
}

// service returns the world's process whose command line holds text. Over
// upstream's qrexec, a service is no descendant of its caller.
func (w *world) service(text string) int {
	w.t.Helper()
	return oldestBelow(w.t, os.Getpid(), strconv.Quote(text), func(pid int, line string) bool {
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		return strings.Contains(line, text) && bytes.Contains(env, []byte("TMPDIR="+w.dir+"/"))
	})
}

// oldestBelow waits for a descendant of root that matches.
func oldestBelow(t testing.TB, root int, what string, matches func(pid int, line string) bool) int {
	t.Helper()
	oldest := 0
	eventually(t, func() bool {
		for pid, line := range descendants(root) {
			if matches(pid, line) && (oldest == 0 || pid < oldest) {
				oldest = pid
			}
		}
		return oldest != 0
	}, "a process %s", what)
	return oldest
}

func allGone(t testing.TB, processes map[int]string) {
	t.Helper()
	for pid, line := range processes {
		eventually(t, func() bool {
			current, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return len(current) == 0
		}, "the end of %s", line)
	}
}

func leftovers(dir string) []string {
	found, _ := filepath.Glob(dir + "/tmp/qubicle-*")
	return found
}

// fingerprint describes every file and link below dir but the top .git. If
// strict, it takes in .git, folders, modes and times too.
func fingerprint(dir string, strict bool) (string, error) {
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

func (w *world) fingerprint(name string, strict bool) string {
	w.t.Helper()
	text, err := fingerprint(w.path(name), strict)
	must(w.t, err)
	return text
}
