package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// delegateCgroups gives the test user cgroups of its own, as systemd would. It
// returns a script that enters them.
func delegateCgroups(uid, gid int) (enter string, remove func(), err error) {
	table, err := os.ReadFile("/proc/self/cgroup")
	var tops []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); slices.Contains([]string{"memory", "pids", "cpu", "cpu,cpuacct"}, fields[1]) {
			tops = append(tops, filepath.Join("/sys/fs/cgroup", fields[1], fields[2], filepath.Base(Stage)))
		}
	}
	if tops == nil { // version 2, where only the root can have both processes and children
		tops = []string{filepath.Join("/sys/fs/cgroup", filepath.Base(Stage))}
		_ = os.WriteFile("/sys/fs/cgroup/cgroup.subtree_control", []byte("+memory +pids +cpu"), 0)
	}
	walk := func(do func(string, fs.DirEntry)) {
		for _, top := range tops {
			_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
				if err == nil {
					do(path, entry)
				}
				return nil
			})
		}
	}
	for i, top := range tops {
		top = filepath.Join(filepath.Dir(top), "suite-"+filepath.Base(top))
		tops[i], err = top, errors.Join(err, os.MkdirAll(top+"/tests", 0o755))
		enter += fmt.Sprintf("echo $$ >'%s/tests/cgroup.procs'\n", top)
	}
	walk(func(path string, _ fs.DirEntry) { err = errors.Join(err, os.Chown(path, uid, gid)) })
	return enter, func() {
		var dirs []string
		walk(func(path string, entry fs.DirEntry) {
			if entry.IsDir() {
				dirs = append(dirs, path)
			}
		})
		for _, dir := range slices.Backward(dirs) {
			_ = syscall.Rmdir(dir)
		}
	}, err
}
