// Package cgroup enforces a profile's memory, pids and cpus. It moves one process,
// before that has started any other, and then reads the limits back from the
// kernel: systemd and Podman both accept limits that they cannot enforce.
package cgroup

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
)

const (
	root   = "/sys/fs/cgroup"
	prefix = "qubicle-"
	// cpuPeriod is the kernel's default, in microseconds. A limit is a quota for each period.
	cpuPeriod = 100_000
)

// Limits has the memory limit in bytes, and the limits on processes and processors. Zero means no limit.
type Limits struct {
	Memory int64
	Pids   int
	CPUs   float64
}

// Group is the cgroup that a process was moved into.
type Group struct {
	// Method describes how the limits are enforced.
	Method string
	made   []string
	limits Limits
	// first is the process that was moved first.
	first  int
	memory string
}

// setting is one limit, as a file of its controller.
type setting struct {
	controller string
	value      int64
}

func (l Limits) settings() []setting {
	return slices.DeleteFunc([]setting{{"memory", l.Memory}, {"pids", int64(l.Pids)}, {"cpu", l.cpuQuota()}}, func(s setting) bool { return s.value == 0 })
}

func (l Limits) cpuQuota() int64 { return int64(math.Round(l.CPUs * cpuPeriod)) }

// file returns the file that holds the limit, in either version of cgroups.
func (s setting) file(dir string) string {
	version1 := map[string]string{"memory": "memory.limit_in_bytes", "cpu": "cpu.cfs_quota_us"}[s.controller]
	if old := filepath.Join(dir, version1); version1 != "" && fsutil.Exists(old) {
		return old
	}
	return filepath.Join(dir, s.controller+".max")
}

// Enforce puts the process under the limits. Close the Group even after an error.
func (l Limits) Enforce(pid int) (*Group, error) {
	g := &Group{limits: l, first: pid}
	if l == (Limits{}) {
		return g, nil
	}
	g.Method = "a systemd user scope"
	scopeErr := l.inScope(pid)
	if scopeErr != nil {
		g.Method = "a delegated cgroup"
		if err := g.delegate(l, pid); err != nil {
			return g, failure.Hint(fmt.Errorf("nothing here can enforce memory, pids and cpus\nsystemd: %w\ncgroup: %w", scopeErr, err),
				"on a system with cgroup v2, log in through systemd or run: sudo loginctl enable-linger %d\n"+
					"      elsewhere, start qubicle in a cgroup that you own, or remove those limits from the profile", os.Getuid())
		}
	}
	g.memory, _, _ = locate(pid, "memory")
	return g, nil
}

// Check is Enforce for a process that a container engine has put under the limits.
func (l Limits) Check(pid int, engine string) (*Group, error) {
	g := &Group{}
	if l == (Limits{}) {
		return g, nil
	}
	if err := l.verify(pid); err != nil {
		return g, failure.Hint(fmt.Errorf("%s has not enforced the limits: %w", engine, err), "remove memory, pids and cpus from the profile")
	}
	g.Method = engine
	g.memory, _, _ = locate(pid, "memory")
	return g, nil
}

// Add moves another process into a group from Enforce, so that they share its limits.
func (g *Group) Add(pid int) error {
	for _, s := range g.limits.settings() {
		dir, _, err := locate(g.first, s.controller)
		if err == nil {
			err = write(dir+"/cgroup.procs", strconv.Itoa(pid))
		}
		if err != nil {
			return fmt.Errorf("cannot share the %s limit: %w", s.controller, err)
		}
	}
	return g.limits.verify(pid)
}

// locate returns the folder of a process's cgroup for a controller.
func locate(pid int, controller string) (dir string, unified bool, err error) {
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	for line := range strings.Lines(string(table)) {
		switch fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); {
		case len(fields) != 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			return filepath.Join(root, fields[1], fields[2]), false, nil
		case fields[1] == "":
			dir = filepath.Join(root, fields[2])
		}
	}
	if dir == "" {
		err = errors.Join(err, fmt.Errorf("there is no %s controller", controller))
	}
	return dir, true, err
}

func (l Limits) verify(pid int) error {
	for _, s := range l.settings() {
		dir, _, err := locate(pid, s.controller)
		if err != nil {
			return err
		}
		text, _ := os.ReadFile(s.file(dir))
		limit, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ") // cpu.max also has the period
		if got, err := strconv.ParseInt(limit, 10, 64); err != nil || got < 0 || got > s.value {
			return fmt.Errorf("the %s controller is not delegated to you", s.controller)
		}
	}
	return nil
}

func (g *Group) delegate(l Limits, pid int) error {
	for _, s := range l.settings() {
		parent, unified, err := locate(os.Getpid(), s.controller)
		if err != nil {
			return err
		}
		if unified && parent != root { // a cgroup that holds processes cannot have children with limits
			parent = filepath.Dir(parent)
		}
		removeStale(parent)
		dir := filepath.Join(parent, fmt.Sprintf("%s%d", prefix, pid))
		if !slices.Contains(g.made, dir) {
			if err := os.Mkdir(dir, 0o755); err != nil {
				return err
			}
			g.made = append(g.made, dir)
		}
		if unified {
			_ = write(parent+"/cgroup.subtree_control", "+"+s.controller) // if the controller is missing, a later step fails
		}
		limit := strconv.FormatInt(s.value, 10)
		if err := write(s.file(dir), limit); err != nil {
			return err
		}
		if s.controller == "memory" { // one of these exists where there is swap
			_, _ = write(dir+"/memory.swap.max", "0"), write(dir+"/memory.memsw.limit_in_bytes", limit)
		}
		if err := write(dir+"/cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return l.verify(pid)
}

func write(path, value string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// removeStale removes the groups that a killed qubicle left.
func removeStale(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if pid, ours := strings.CutPrefix(entry.Name(), prefix); ours && !fsutil.Exists("/proc/"+pid) {
			_ = unix.Rmdir(filepath.Join(parent, entry.Name())) // fails while it is in use
		}
	}
}

// Own returns the group of the container that this process is in, which the runtime mounts at the top.
func Own() *Group {
	if fsutil.Exists(root + "/memory") {
		return &Group{memory: root + "/memory"}
	}
	return &Group{memory: root}
}

// OutOfMemory reports whether the kernel has killed a process for the limit.
func (g *Group) OutOfMemory() bool {
	for _, name := range []string{"memory.events", "memory.oom_control"} {
		text, _ := os.ReadFile(filepath.Join(g.memory, name))
		if _, count, found := strings.Cut(string(text), "\noom_kill "); found && g.memory != "" {
			return !strings.HasPrefix(count, "0")
		}
	}
	return false
}

// Close removes the group once its processes are gone.
func (g *Group) Close() {
	for _, dir := range g.made {
		_ = unix.Rmdir(dir) // if this fails, the next removeStale tries again
	}
}
