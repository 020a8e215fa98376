package container

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/sandbox"
)

// systemParts returns the top-level links of this machine's system, and the mounts for the rest.
func systemParts() (links, mounts []sandbox.Mount) {
	for _, m := range sandbox.SystemMounts() {
		if m.Kind == sandbox.Link {
			links = append(links, m)
		} else if !strings.HasPrefix(m.Target, "/sys/") {
			mounts = append(mounts, m)
		}
	}
	return links, mounts
}

// makeMountPoint creates the mount point of m if that is inside a writable mount.
// Otherwise the runtime would create it as one of the container's users, and qubicle could
// not remove it.
func makeMountPoint(m sandbox.Mount, mounts []sandbox.Mount) (err error) {
	for _, outer := range mounts {
		name, inside := strings.CutPrefix(m.Target, outer.Target+"/")
		if !inside || outer.Kind != sandbox.Writable {
			continue
		}
		if m.Kind == sandbox.Link {
			point := filepath.Join(outer.Source, name)
			err = errors.Join(err, os.MkdirAll(filepath.Dir(point), 0o700), os.Symlink(m.Source, point))
		} else if info, _ := os.Stat(m.Source); info != nil && !info.IsDir() {
			err = errors.Join(err, fsutil.Touch(filepath.Join(outer.Source, name)))
		} else {
			err = errors.Join(err, os.MkdirAll(filepath.Join(outer.Source, name), 0o700))
		}
	}
	return err
}

func (e Engine) mountOption(m sandbox.Mount) string {
	fields := []string{"type=bind", "dst=" + m.Target, "src=" + m.Source, "ro"}
	switch info, _ := os.Stat(cmp.Or(m.Source, m.Target)); {
	case m.Kind == sandbox.Writable:
		fields = fields[:3]
	case m.Kind == sandbox.Hidden && (info == nil || !info.IsDir()):
		fields[2] = "src=" + os.DevNull
	case m.Kind == sandbox.Hidden || m.Kind == sandbox.Scratch:
		fields = []string{"type=tmpfs", "dst=" + m.Target, "tmpfs-mode=777"}
		if !e.Docker {
			fields = append(fields, "notmpcopyup")
		}
	}
	for i, field := range fields { // both engines read the option as CSV
		fields[i] = `"` + strings.ReplaceAll(field, `"`, `""`) + `"`
	}
	return "--mount=" + strings.Join(fields, ",")
}

// portableBubblewrap returns a command line that runs this machine's bubblewrap
// in any image, through its own loader and libraries, and the mounts for those.
var portableBubblewrap = sync.OnceValues(func() (p portable, err error) {
	bwrap, err := sandbox.Bubblewrap()
	if err != nil {
		return p, err
	}
	mountTool := func(path string) string {
		target := filepath.Join(tools, filepath.Base(path))
		p.mounts = append(p.mounts, sandbox.Mount{Kind: sandbox.ReadOnly, Source: fsutil.Real(path), Target: target})
		return target
	}
	p.command = []string{mountTool(bwrap)}
	listing, _ := exec.Command(sandbox.Loader(bwrap), "--list", bwrap).Output() // a static program has no loader, and needs nothing
	for line := range strings.Lines(string(listing)) {
		switch fields := strings.Fields(line); {
		case len(fields) > 2 && filepath.IsAbs(fields[2]):
			mountTool(fields[2])
		case len(fields) > 0 && filepath.IsAbs(fields[0]):
			p.command = append([]string{mountTool(fields[0]), "--library-path", tools}, p.command...)
		}
	}
	return p, nil
})

type portable struct {
	command []string
	mounts  []sandbox.Mount
}
