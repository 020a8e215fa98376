package harness

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Buffer is a bytes.Buffer that several goroutines may use.
type Buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

// Process is a script that has been started. It is killed when the test ends.
type Process struct {
	t              testing.TB
	Cmd            *exec.Cmd
	Stdout, Stderr Buffer
	Done           chan struct{}
}

// Start starts a bash script in the project, with args as $1 and so on.
func (w *World) Start(script string, args ...string) *Process {
	w.T.Helper()
	p := &Process{Cmd: w.Command(script, args...)}
	p.Cmd.Stdout, p.Cmd.Stderr = &p.Stdout, &p.Stderr
	Must(w.T, p.Cmd.Start())
	return w.watch(p)
}

func (w *World) watch(p *Process) *Process {
	p.t, p.Done = w.T, make(chan struct{})
	go func() {
		_ = p.Cmd.Wait()
		close(p.Done)
	}()
	w.T.Cleanup(func() {
		_ = p.Cmd.Process.Kill()
		<-p.Done
	})
	return p
}

func (p *Process) String() string {
	return fmt.Sprintf("%q\nstdout: %.3000q\nstderr: %.3000s", p.Cmd.Args[min(3, len(p.Cmd.Args)-1):], &p.Stdout, &p.Stderr)
}

// Status waits for the end.
func (p *Process) Status() int {
	p.t.Helper()
	select {
	case <-p.Done:
	case <-time.After(WaitTimeout):
		p.t.Fatalf("still running: %s", p)
	}
	return p.Cmd.ProcessState.ExitCode()
}

// Exits waits for the status, and checks that stderr has each of said.
func (p *Process) Exits(status int, said ...string) {
	p.t.Helper()
	if got := p.Status(); got != status {
		p.t.Fatalf("status %d, want %d: %s", got, status, p)
	}
	for _, text := range said {
		if !strings.Contains(p.Stderr.String(), text) {
			p.t.Fatalf("stderr lacks %q: %s", text, p)
		}
	}
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.Done:
		return true
	default:
		return false
	}
}

// Prints waits until stdout contains text.
func (p *Process) Prints(text string) {
	p.t.Helper()
	Eventually(p.t, func() bool { return strings.Contains(p.Stdout.String(), text) }, "%q from %s", text, p)
}

// Descendants returns the processes below pid, by ID, with their command lines.
func Descendants(pid int) map[int]string {
	found := map[int]string{}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for _, field := range strings.Fields(string(children)) {
			child, _ := strconv.Atoi(field)
			line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", child))
			found[child] = strings.ReplaceAll(string(line), "\x00", " ")
			maps.Copy(found, Descendants(child))
			maps.Copy(found, behind(found[child]))
		}
	}
	return found
}

// Descendant returns the oldest process under p whose command line holds text.
func (p *Process) Descendant(text string) int {
	p.t.Helper()
	return OldestBelow(p.t, p.Cmd.Process.Pid, text)
}

// OldestBelow returns the oldest process under root whose command line holds text.
func OldestBelow(t testing.TB, root int, text string) int {
	t.Helper()
	return oldestBelow(t, root, strconv.Quote(text), func(_ int, line string) bool {
		return strings.Contains(line, text) && !strings.HasPrefix(line, "bash")
	})
}

// Service returns the world's process whose command line holds text. Over
// upstream's qrexec, a service is no descendant of its caller.
func (w *World) Service(text string) int {
	w.T.Helper()
	return oldestBelow(w.T, os.Getpid(), strconv.Quote(text), func(pid int, line string) bool {
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		return strings.Contains(line, text) && bytes.Contains(env, []byte("TMPDIR="+w.Dir+"/"))
	})
}

// startTime returns when a process began, which its ID does not tell, since IDs wrap around. One that is gone counts as the newest.
func startTime(pid int) int {
	const field = 19 // after the name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) <= field {
		return math.MaxInt
	}
	ticks, _ := strconv.Atoi(fields[field])
	return ticks
}

// oldestBelow waits for a descendant of root that matches.
func oldestBelow(t testing.TB, root int, what string, matches func(pid int, line string) bool) int {
	t.Helper()
	oldest := 0
	Eventually(t, func() bool {
		for pid, line := range Descendants(root) {
			if matches(pid, line) && (oldest == 0 || cmp.Or(cmp.Compare(startTime(pid), startTime(oldest)), pid-oldest) < 0) {
				oldest = pid
			}
		}
		return oldest != 0
	}, "a process %s", what)
	return oldest
}

// AllGone waits until all of the processes, as Descendants returns them, have exited.
func AllGone(t testing.TB, processes map[int]string) {
	t.Helper()
	for pid, line := range processes {
		Eventually(t, func() bool {
			current, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			return len(current) == 0
		}, "the end of %s", line)
	}
}

// Daemon runs a script until the test ends.
func (w *World) Daemon(script string, args ...string) *Process {
	p := w.Start(script, args...)
	w.T.Cleanup(func() {
		_ = p.Cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-p.Done:
		case <-time.After(5 * time.Second):
		}
	})
	return p
}
