// Package microvm runs the guest under its own kernel. QEMU itself runs in the sandbox, so
// it has no network, can read only what the guest may read, and exits when qubicle does.
package microvm

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// MachineCommand is the argument that makes this program call RunMachine.
const MachineCommand = "_machine"

const (
	qemu = "qemu-system-x86_64"
	// share is the folder of QEMU's sandbox that the guest can read.
	share         = "/run/share"
	defaultMemory = 4 << 30
	minMemory     = 256 << 20
	minDisk       = 64 << 20
)

// machine is what RunMachine is to start.
type machine struct {
	View sandbox.View
	Job  sandbox.Job
	// Disk is the size of the disk that RunMachine makes.
	Disk int64
}

// Needs specifies whether the guest must run as root, and whether it must be able to run
// Podman.
type Needs struct{ Root, Podman bool }

// Command returns a command that boots a guest in a new VM. Its stdin and stdout are
// connected to the guest, and its stderr is the VM's console. The guest can read the
// host's system folders and the mounts in shown.
func Command(profile config.Profile, shown sandbox.View, needs Needs) (*exec.Cmd, error) {
	settings := profile.VM
	program, err := Check(profile)
	if err != nil {
		return nil, err
	}
	k, err := findKernel(xdg.Expand(string(settings.Kernel)))
	if err != nil {
		return nil, err
	}
	modules := []string{"virtio_mmio", "virtio_console", "9pnet_virtio", "9p", "overlay", "virtio_blk", "crc32c_generic", "ext4"}
	archive, err := initramfs(k.moduleFiles(modules))
	if err != nil {
		return nil, err
	}

	bootFile, err := k.bootFile()
	if err != nil {
		return nil, err
	}

	m := machine{Disk: int64(profile.Disk)}
	if err := m.View.ExposeProgram(program, os.Getenv("PATH")); err != nil {
		return nil, err
	}
	m.View.Add(sandbox.Scratch, "", share)
	m.View.Add(sandbox.ReadOnly, bootFile, "/run/kernel")
	m.View.Add(sandbox.ReadOnly, archive, "/run/initramfs")
	m.Job.Argv = append([]string{program}, Arguments(profile, "/run/kernel", "/run/initramfs")...)
	// Nothing on this disk outlives the VM, so no write need wait.
	m.Job.Argv = append(m.Job.Argv, "-drive", "id=work,if=none,format=raw,cache=unsafe,discard=unmap,werror=report,file="+workDisk,
		"-device", "virtio-blk-device,drive=work,serial="+runproto.VMDiskSerial)
	if settings.Accel == config.KVM {
		m.View.Add(sandbox.Device, "/dev/kvm", "/dev/kvm")
	}
	account := runproto.VMAccount{UID: os.Getuid(), GID: os.Getgid(), Disk: settings.Disk != "", Env: []string{"HOME=" + fsutil.Real(xdg.Home())}}
	account.Podman, account.Root = needs.Podman, needs.Root
	if needs.Root {
		account.UID, account.GID = 0, 0
	}
	if account.Disk {
		account.Env = append(account.Env, "PATH="+sandbox.DefaultPath)
		if err := m.addDisk(xdg.Expand(string(settings.Disk))); err != nil {
			return nil, err
		}
	} else {
		account.Env = append(account.Env, sandbox.LocalEnv()...)
		m.addSystem(shown)
	}
	boot, err := json.Marshal(account)
	if err != nil {
		return nil, err
	}
	m.Job.Files = []sandbox.File{{Path: share + runproto.VMAccountFile, Content: boot}}
	m.Job.Dir = "/"

	encoded, err := json.Marshal(m)
	self, selfErr := os.Executable()
	return exec.Command(self, MachineCommand, string(encoded)), errors.Join(err, selfErr)
}

// Check returns the path of QEMU, or the reason why this machine cannot run the profile's VM.
func Check(profile config.Profile) (program string, err error) {
	if runtime.GOARCH != "amd64" {
		return "", failure.Hint(errors.New("the vm layer is for x86-64 only"), "use --layer container")
	}
	program, err = exec.LookPath(qemu)
	if err != nil {
		return "", failure.Hint(errors.New(qemu+" is not installed, and the vm layer needs it"),
			"sudo apt install qemu-system-x86 linux-image-amd64, or sudo dnf install qemu-system-x86-core")
	}
	if profile.Memory != 0 && profile.Memory < minMemory {
		return "", profile.ErrorAt(fmt.Errorf("a VM needs at least %s of memory", config.Size(minMemory)), "memory")
	}
	if profile.Disk != 0 && profile.Disk < minDisk {
		return "", profile.ErrorAt(fmt.Errorf("a VM needs at least %s of disk", config.Size(minDisk)), "disk")
	}
	if formatter() == "" {
		return "", failure.Hint(errors.New("mkfs.ext4 is not installed, and the vm layer needs it"), "sudo apt install e2fsprogs, or sudo dnf install e2fsprogs")
	}
	if err := unix.Access("/dev/kvm", unix.R_OK|unix.W_OK); err != nil && profile.VM.Accel == config.KVM {
		return "", failure.Hint(fmt.Errorf("KVM is not usable: /dev/kvm: %w", err),
			"turn virtualisation on in the firmware, run sudo usermod -aG kvm $USER, and log in again\n"+
				`      accel = "tcg" under [profile.%s.vm] emulates a machine instead: that is for tests, and no security boundary`, profile.Name)
	}
	return program, nil
}

// Arguments returns QEMU's arguments for a machine with no network device.
func Arguments(profile config.Profile, kernel, initramfs string) []string {
	memory := cmp.Or(int64(profile.Memory), defaultMemory)
	cpu := map[config.Accel]string{config.KVM: "host", config.TCG: "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+cx16,+rdrand"}[profile.VM.Accel]
	cpu += ",-vmx,-svm" // nested virtualisation is a large part of KVM that the guest has no use for
	processors := cmp.Or(int(math.Ceil(float64(profile.CPUs))), int(profile.VM.CPUs))
	// The guest panics when it runs out of memory. Otherwise it would continue with an
	// arbitrary process killed.
	options := "console=ttyS0 earlyprintk=ttyS0 quiet panic=-1 reboot=t sysctl.vm.panic_on_oom=1 cryptomgr.notests"
	accel := string(profile.VM.Accel)
	if profile.VM.Accel == config.TCG {
		// With a thread for each processor, QEMU 7.2 can hang when the guest's kernel patches its own code.
		accel += ",thread=single"
		options += fmt.Sprintf(" no_timer_check tsc=reliable tsc_early_khz=%d", clockKHz())
	}
	return []string{
		"-machine", "microvm,rtc=on", "-accel", accel, "-cpu", cpu,
		"-m", strconv.FormatInt(memory>>20, 10), "-smp", strconv.Itoa(processors),
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "file:/dev/stderr",
		"-kernel", kernel, "-initrd", initramfs,
		"-append", options + " -- " + runproto.VMBootCommand,
		"-device", "virtio-serial-device", "-chardev", "stdio,id=run,signal=off", "-device", "virtserialport,chardev=run,nr=1",
		"-fsdev", "local,id=share,security_model=none,readonly=on,multidevs=remap,path=" + share,
		"-device", "virtio-9p-device,fsdev=share,mount_tag=share",
	}
}

// clockKHz estimates the rate of the time stamp counter, which an emulated guest shares
// with the host. On a busy host, the guest's own calibration fails and the guest hangs.
func clockKHz() int {
	megahertz := 2000.0
	info, _ := os.ReadFile("/proc/cpuinfo")
	if _, rest, found := strings.Cut(string(info), "\nbogomips\t:"); found { // twice the rate
		if _, err := fmt.Sscan(rest, &megahertz); err == nil {
			megahertz /= 2
		}
	}
	return int(1000 * megahertz)
}

func (m *machine) addSystem(shown sandbox.View) {
	made := map[string]bool{}
	for _, mount := range slices.Concat(sandbox.SystemMounts(), shown.Mounts) {
		if strings.HasPrefix(mount.Target, "/sys/") {
			continue
		}
		m.View.Add(mount.Kind, mount.Source, share+mount.Target)
		for dir := range fsutil.Parents(mount.Target) {
			if !made[dir] {
				m.View.Add(sandbox.Folder, "", share+dir)
			}
			made[dir] = true
		}
	}
}

// addDisk attaches a disk image as a snapshot. QEMU keeps the guest's writes in an
// unlinked temporary file.
func (m *machine) addDisk(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return failure.Hint(fmt.Errorf("disk: %w", err), "set disk in the profile's vm table to a raw or qcow2 image that you can read")
	}
	defer f.Close()
	format, magic := "raw", make([]byte, 4)
	if _, err := f.ReadAt(magic, 0); err == nil && string(magic) == "QFI\xfb" {
		format = "qcow2"
	}
	m.View.Add(sandbox.ReadOnly, path, "/run/disk")
	m.Job.Argv = append(m.Job.Argv, "-drive", "id=root,if=none,snapshot=on,file=/run/disk,format="+format, "-device", "virtio-blk-device,drive=root")
	return nil
}
