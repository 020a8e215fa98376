// Package vminit is the first process of a microVM.
package vminit

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

const (
	// deviceTimeout is how long the kernel's drivers may take to find QEMU's devices.
	deviceTimeout = 20 * time.Second
)

// guestAccount sets the machine up for the account that the host has chosen.
type guestAccount runproto.VMAccount

// Boot is process 1 of the machine. It makes a root, serves one call of service
// on the virtio channel, and powers off.
func Boot(service string) error {
	if os.Getpid() != 1 || os.Args[0] != "/init" {
		return errors.New("this command is only for the inside of a VM")
	}
	fmt.Fprintln(os.Stderr, runproto.VMBooted)
	if err := boot(service); err != nil {
		fmt.Fprintln(os.Stderr, "qubicle: the guest cannot boot:", err)
		_ = unix.IoctlSetInt(syscall.Stderr, unix.TCSBRK, 1) // wait until the console has received the message
	}
	return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART) // QEMU exits instead of rebooting
}

func mount(source, target, kind, options string) error {
	if err := errors.Join(os.MkdirAll(target, 0o755), unix.Mount(source, target, kind, 0, options)); err != nil {
		return fmt.Errorf("cannot mount %s at %s: %w", kind, target, err)
	}
	return nil
}

// await retries until a device has appeared.
func await(try func() error) error {
	for deadline := time.Now().Add(deviceTimeout); ; time.Sleep(5 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func boot(service string) error {
	modules, _ := filepath.Glob("/*.ko")
	for _, module := range modules {
		image, err := os.ReadFile(module)
		if err == nil {
			err = unix.InitModule(image, "")
		}
		if err != nil {
			return fmt.Errorf("cannot load a module: %w", err)
		}
	}
	err := errors.Join(mount("dev", "/dev", "devtmpfs", ""), mount("sys", "/sys", "sysfs", ""), await(mountWorkDisk), await(func() error {
		return mount("share", "/share", "9p", "trans=virtio,version=9p2000.L,msize=512000,cache=loose,ro")
	}))
	if err != nil {
		return err
	}
	var a guestAccount
	text, err := os.ReadFile("/share" + runproto.VMAccountFile)
	err = errors.Join(err, json.Unmarshal(text, &a))
	if err != nil {
		return err
	}
	if err := a.makeRoot(); err != nil {
		return err
	}
	if err := a.mountSystem(); err != nil {
		return err
	}
	if err := sandbox.LoopbackUp(); err != nil {
		return err
	}
	switch {
	case a.Disk:
	case a.Podman:
		err = a.preparePodman()
	case a.Root:
		err = preparePackages()
	}
	if err != nil {
		return err
	}
	return a.serve(service)
}

// disks returns the devices of the work disk, or those of the other one, with its partitions.
func disks(work bool) (devices []string) {
	serials, _ := filepath.Glob("/sys/block/vd*/serial")
	for _, file := range serials {
		if serial, err := os.ReadFile(file); err == nil && (string(serial) == runproto.VMDiskSerial) == work {
			found, _ := filepath.Glob("/dev/" + filepath.Base(filepath.Dir(file)) + "*")
			devices = append(devices, found...)
		}
	}
	return devices
}

func mountWorkDisk() error {
	if err := mount(strings.Join(disks(true), ""), "/layer", "ext4", "noinit_itable,nobarrier,discard"); err != nil {
		return err
	}
	return errors.Join(os.MkdirAll("/layer/upper", 0o755), os.MkdirAll("/layer/work", 0o755), os.MkdirAll("/layer/tmp", 0o755), unix.Chmod("/layer/tmp", 0o1777))
}

// preparePackages lets apt and dpkg work. The host shares none of their folders but dpkg's database. It
// cannot read the files that only its own root may, so those could not be changed either.
func preparePackages() (err error) {
	for _, dir := range []string{"/var/lib/apt/lists/partial", "/var/cache/apt/archives/partial", "/var/cache/debconf", "/var/log/apt", "/root"} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755))
	}
	for _, file := range []string{
		"/var/lib/dpkg/lock", "/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/triggers/Lock",
		"/etc/.pwd.lock", "/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/passwd-", "/etc/group-",
	} {
		_ = os.Remove(file) // it need not exist
	}
	return errors.Join(err, os.Symlink("/run", "/var/run"))
}

func (a guestAccount) makeRoot() error {
	var err error
	if a.Disk {
		err = await(func() error {
			for _, device := range disks(false) {
				if mount(device, "/root", "ext4", "") == nil {
					if fsutil.Exists("/root/etc") {
						return nil
					}
					_ = unix.Unmount("/root", 0)
				}
			}
			return errors.New("the disk has no ext4 file system with /etc")
		})
	} else {
		err = mount("root", "/root", "overlay", "lowerdir=/share,upperdir=/layer/upper,workdir=/layer/work")
	}
	if err != nil {
		return err
	}
	// Bind-mount this program at its usual path, so that it is not copied in memory.
	self := "/root" + sandbox.Guest
	return errors.Join(fsutil.Touch(self), os.Chmod(filepath.Dir(self), 0o755), unix.Mount("/init", self, "", unix.MS_BIND, ""),
		os.MkdirAll("/root/var/tmp", 0o755), unix.Mount("/layer/tmp", "/root/var/tmp", "", unix.MS_BIND, ""),
		os.Chdir("/root"), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), os.Chdir("/"))
}

func (a guestAccount) mountSystem() error {
	const cgroup = "/sys/fs/cgroup"
	err := errors.Join(
		mount("dev", "/dev", "devtmpfs", ""), mount("pts", "/dev/pts", "devpts", "ptmxmode=666"), mount("shm", "/dev/shm", "tmpfs", ""),
		mount("proc", "/proc", "proc", ""), mount("sys", "/sys", "sysfs", ""), mount("cgroup", cgroup, "cgroup2", ""),
		mount("run", "/run", "tmpfs", ""),
		os.MkdirAll("/tmp", 0o755), unix.Chmod("/tmp", 0o1777),
		// A cgroup of the user's own, for the profile's pids and cpus.
		os.MkdirAll(cgroup+"/user/guest", 0o755), os.WriteFile(cgroup+"/cgroup.subtree_control", []byte("+pids +cpu"), 0),
		os.WriteFile(cgroup+"/user/guest/cgroup.procs", []byte("1"), 0),
	)
	for _, name := range []string{"", "/cgroup.procs", "/cgroup.subtree_control"} {
		err = errors.Join(err, os.Chown(cgroup+"/user"+name, a.UID, a.GID))
	}
	for i, name := range []string{"stdin", "stdout", "stderr"} {
		err = errors.Join(err, os.Symlink(fmt.Sprintf("/proc/self/fd/%d", i), "/dev/"+name))
	}
	return errors.Join(err, os.Symlink("/proc/self/fd", "/dev/fd"), unix.Sethostname([]byte("localhost")))
}

func (a guestAccount) serve(service string) error {
	var channel *os.File
	err := await(func() (err error) {
		if channel == nil {
			ports, _ := filepath.Glob("/dev/vport*p1")
			channel, err = os.OpenFile(strings.Join(ports, ""), os.O_RDWR, 0)
			if err != nil {
				return err
			}
		}
		// Until the host has connected, a read would return EOF.
		state := []unix.PollFd{{Fd: int32(channel.Fd())}}
		if _, err := unix.Poll(state, 0); err != nil || state[0].Revents&unix.POLLHUP != 0 {
			return errors.New("the channel is not connected")
		}
		return nil
	})
	if err != nil {
		return err
	}
	cmd := a.command(sandbox.Guest, "serve", service)
	cmd.Env = append(cmd.Env, qrexec.Call{Source: qrexec.Local, Service: service}.Environ()...)
	cmd.Stdin, cmd.Stdout = channel, channel
	return cmd.Run()
}

func (a guestAccount) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = slices.Clone(a.Env), os.Stderr
	if a.Podman && !a.Disk {
		cmd.Env = append(cmd.Env, "XDG_RUNTIME_DIR="+userDir+"/run", "XDG_DATA_HOME="+userDir+"/data")
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID)}}
	return cmd
}

// userDir is for Podman's storage, which cannot lie on the root's overlay.
const userDir = "/var/tmp/user"

// preparePodman restores the ownership and setuid bits that rootless Podman needs. They
// are lost in the shared folder, where root's files belong to the user nobody.
func (a guestAccount) preparePodman() error {
	var err error
	for _, kind := range []string{"uid", "gid"} {
		helper := "/usr/bin/new" + kind + "map"
		err = errors.Join(err, os.Chown(helper, 0, 0), unix.Chmod(helper, 0o4755),
			os.WriteFile("/etc/sub"+kind, fmt.Appendf(nil, "%d:2000000:65536\n", a.UID), 0o644))
	}
	for _, dir := range []string{userDir, userDir + "/run", fsutil.Real(strings.TrimPrefix(a.Env[0], "HOME="))} {
		err = errors.Join(err, os.MkdirAll(dir, 0o755), os.Chown(dir, a.UID, a.GID))
	}
	if err != nil || !fsutil.Exists(runproto.VMImageArchive) {
		return err
	}
	return a.command("/usr/bin/podman", "load", "--quiet", "--input="+runproto.VMImageArchive).Run()
}
