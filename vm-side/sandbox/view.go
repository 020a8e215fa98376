// Package sandbox puts bubblewrap's namespaces around a small init of ours, which
// confines itself further and then runs one job. Both the host and the guest use it.
package sandbox

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/version"
	"qubicle/internal/xdg"
	"qubicle/vm-side/programs"
)

// Guest is where qubicle-guest is found inside every sandbox and container.
const Guest = "/.qubicle/" + programs.Guest

// Kind says what a Mount puts at its target.
type Kind int

// The kinds of Mount.
const (
	ReadOnly Kind = iota
	Writable
	Scratch // an empty, writable folder in memory
	Link    // a symbolic link to Source
	Hidden  // nothing to read, in place of Source
	Folder  // one that all may enter, which those made on the way to a mount are not
	Device  // a device that can be used
)

// Mount is one entry of a sandbox's file system.
type Mount struct {
	Kind           Kind
	Source, Target string
}

// View is what a sandbox sees besides the system, which it may read.
type View struct {
	Mounts []Mount
	// ReadsAll lets the job read its user's own files whatever their mode.
	ReadsAll bool
	// Leases lets a tool take read leases on files, which is how it learns that another program is writing one.
	Leases bool
	// NoGit keeps RunTool from showing git. Its mount could fall into a folder that
	// an agent writes, where a link would redirect it.
	NoGit bool
	// Project, if set, is where the job has the project. Nothing there is taken for a
	// program or a toolchain of the user's.
	Project string
	// Bare is for a guest that can make no namespaces. Command then mounts nothing, and the job
	// sees all that the guest does.
	Bare bool
	// These must also be given to the Job.
	Stack                   *Stack
	Layered                 *Layered
	Overlays                []Overlay
	Redirect, MountsAccount bool

	// overlaid and named have the paths that ExposeAsOverlay and ExposeNamed have added.
	overlaid, named []string
	// These are for HidePrivate. It keeps the paths in needed, which are programs and their installations.
	// The private files in withheld have been left out already.
	// installed has the folders of packages, in which no checkout is to be seen.
	needed, withheld, installed []string
	// checkouts has each program that is shown without its checkout, and the top of that.
	checkouts [][2]string
}

// Add appends a mount.
func (v *View) Add(kind Kind, source, target string) {
	v.Mounts = append(v.Mounts, Mount{kind, source, target})
}

// system is what ordinary programs need to read. The rest of /var and /sys
// describes the host and holds its services' data.
var system = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt",
	"/nix/store", "/gnu/store", "/var/lib/dpkg", "/var/lib/gems", "/var/lib/ghc", "/var/lib/texmf",
	"/sys/devices/system/cpu",
}

// systemSecrets are hidden from those who could read them, root above all.
var systemSecrets = []string{
	"/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private", "/etc/pki/tls/private",
	"/etc/ssh",
	"/etc/qubicle", "/usr/local/etc/qubicle",
}

// inSystem reports whether every sandbox sees path.
func inSystem(path string) bool {
	return slices.ContainsFunc(system, func(dir string) bool { return fsutil.Within(path, dir) })
}

// SystemMounts shows the system. It recreates links such as /lib64, which cannot be mounted on.
func SystemMounts() []Mount {
	var mounts []Mount
	for _, dir := range system {
		info, err := os.Lstat(dir)
		if err != nil {
			continue
		}
		if target, _ := os.Readlink(dir); info.Mode()&os.ModeSymlink != 0 && inSystem(filepath.Join("/", target)) {
			mounts = append(mounts, Mount{Link, target, dir})
		} else if unix.Access(dir, unix.F_OK) == nil {
			mounts = append(mounts, Mount{ReadOnly, dir, dir})
		}
	}
	for _, secret := range hiddenInSystem() {
		mounts = append(mounts, Mount{Hidden, secret, secret})
	}
	return mounts
}

func hiddenInSystem() (paths []string) {
	// A home or state folder can lie inside the system, under /opt for instance.
	for _, secret := range append([]string{fsutil.Real(xdg.Home()), fsutil.Real(xdg.State())}, systemSecrets...) {
		if inSystem(secret) && !slices.Contains(system, secret) && unix.Access(secret, unix.R_OK) == nil {
			paths = append(paths, fsutil.Real(secret))
		}
	}
	return paths
}

// Bubblewrap finds the program.
func Bubblewrap() (string, error) {
	bwrap, err := exec.LookPath("bwrap")
	if err != nil {
		return "", failure.Hint(errors.New("bubblewrap (bwrap) is not installed, and the sandbox needs it"),
			"sudo apt install bubblewrap, or sudo dnf install bubblewrap")
	}
	return bwrap, nil
}

var (
	// Init is process 1 of a namespace, and dies with us.
	lifetime   = []string{"--unshare-pid", "--as-pid-1", "--die-with-parent", "--new-session"}
	namespaces = []string{"--unshare-user", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try", "--cap-drop", "ALL"}
	kernel     = []string{"--proc", "/proc", "--dev", "/dev"}
	start      = append([]string{"--chdir", "/"}, InitArgv...)
)

// Command returns the command that builds the view and starts Init in it.
func (v View) Command() (*exec.Cmd, error) {
	if v.Bare { // the job gets the variables of the guest's image
		cmd := exec.Command(Guest, InitCommand, version.Version, bareFlag)
		cmd.Env = process.EnvWithout(os.Environ(), "QREXEC_REMOTE_DOMAIN", "QREXEC_SERVICE_FULL_NAME", "QREXEC_SERVICE_ARGUMENT")
		return cmd, nil
	}
	args := slices.Concat(lifetime, namespaces, kernel, []string{"--unshare-net", "--symlink", "../tmp", "/var/tmp", "--dir", "/run"})
	if v.ReadsAll {
		args = append(args, "--uid", "0", "--cap-add", "CAP_DAC_READ_SEARCH")
	}
	if v.NeedsCapabilities() {
		args = append(args, mountCapabilities...)
	}
	return command(args, append(SystemMounts(), v.Mounts...), "--remount-ro", "/")
}

// OpenCommand is Command with no isolation, for root in a machine that is itself
// thrown away. The command can change all of that machine.
func (v View) OpenCommand() (*exec.Cmd, error) {
	return command(slices.Concat(lifetime, []string{"--dev-bind", "/", "/", "--proc", "/proc"}), v.Mounts)
}

func command(args []string, mounts []Mount, last ...string) (*exec.Cmd, error) {
	bwrap, err := Bubblewrap()
	if err != nil {
		return nil, err
	}
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return nil, err
	}
	mounts = append(slices.Clip(mounts), Mount{ReadOnly, guest, Guest})
	cmd := exec.Command(bwrap, slices.Concat(args, arguments(mounts), last, start)...)
	cmd.Env = []string{}
	return cmd, nil
}

// ArgumentsInContainer returns the arguments for a bubblewrap inside a container
// that has the view's mounts already. The image is its system.
func (v View) ArgumentsInContainer() []string {
	mounts := []Mount{{Kind: Scratch, Target: "/sys"}, {Kind: Scratch, Target: "/run"}, {Writable, "/etc/ssh", "/etc/ssh"}}
	for _, m := range v.Mounts {
		if m.Kind == Writable {
			mounts = append(mounts, Mount{Writable, m.Target, m.Target})
		} else if m.Kind == Link && fsutil.Within(m.Target, "/run") {
			mounts = append(mounts, m)
		}
	}
	args := slices.Concat(lifetime, namespaces, []string{"--unshare-net"})
	if v.NeedsCapabilities() {
		args = append(args, mountCapabilities...)
	}
	return slices.Concat(args, []string{"--ro-bind", "/", "/"}, kernel, arguments(mounts), start)
}

func arguments(mounts []Mount) []string {
	slices.SortStableFunc(mounts, func(a, b Mount) int { // folders before what they hold
		return cmp.Compare(strings.Count(a.Target, "/"), strings.Count(b.Target, "/"))
	})
	var args []string
	for _, m := range mounts {
		args = append(args, m.arguments()...)
	}
	return args
}

func (m Mount) arguments() []string {
	switch m.Kind {
	case ReadOnly:
		return []string{"--ro-bind", m.Source, m.Target}
	case Writable:
		return []string{"--bind", m.Source, m.Target}
	case Device:
		return []string{"--dev-bind", m.Source, m.Target}
	case Folder:
		return []string{"--dir", m.Target}
	case Link:
		return []string{"--symlink", m.Source, m.Target}
	case Hidden:
		if info, err := os.Stat(cmp.Or(m.Source, m.Target)); err != nil || !info.IsDir() {
			return []string{"--ro-bind", os.DevNull, m.Target}
		}
	case Scratch:
	}
	return []string{"--tmpfs", m.Target}
}

// NeedsCapabilities reports whether Init has mounts or a network to make.
func (v View) NeedsCapabilities() bool {
	return v.Stack != nil || v.Layered != nil || len(v.Overlays) > 0 || v.Redirect || v.MountsAccount
}
