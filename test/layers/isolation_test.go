package layers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"qubicle/test/harness"
	"qubicle/vm-side/sandbox"
)

func init() {
	harness.Helpers["weak-bwrap"], harness.Helpers["calls"] = weakBubblewrap, tryCalls
}

// weakBubblewrap runs the real one, less the protection that args[0] names.
func weakBubblewrap(args []string) error {
	how, args := args[0], args[1:]
	drop := func(first string, count int) {
		if i := slices.Index(args, first); i >= 0 {
			args = slices.Delete(args, i, i+count)
		}
	}
	last := func(more ...string) { args = slices.Insert(args, slices.Index(args, "--remount-ro"), more...) }
	var env []string
	switch home, dir := os.Getenv("WEAK_HOME"), os.Getenv("WEAK_TMP"); how {
	case "network":
		drop("--unshare-net", 1)
		if err := stubSyscall(unix.SYS_UNSHARE, unix.CLONE_NEWNET); err != nil { // Init makes a network of its own
			return err
		}
	case "home":
		last("--bind", home, home)
	case "tmp":
		last("--bind", dir, dir)
	case "proc":
		last("--ro-bind", "/proc", "/proc")
	case "dev":
		last("--dev-bind", "/dev", "/dev")
	case "environment":
		parent, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", os.Getppid()))
		env = slices.DeleteFunc(strings.Split(string(parent), "\x00"), func(e string) bool { return e == "" })
	case "seccomp":
		if err := stubSyscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP); err != nil {
			return err
		}
	case "stray":
		last("--bind", dir, "/opt")
	case "stray-landlock":
		last("--bind", dir, "/opt")
		if err := stubSyscall(unix.SYS_LANDLOCK_RESTRICT_SELF, -1); err != nil {
			return err
		}
	}
	return syscall.Exec("/usr/bin/bwrap", append([]string{"bwrap"}, args...), env)
}

// stubSyscall makes a call, with that first argument or with any, succeed and do nothing.
func stubSyscall(call uint32, argument int) error {
	runtime.LockOSThread()
	const load, jump, ret = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
	p := []unix.SockFilter{
		{Code: load}, {Code: jump, K: call, Jf: 3}, {Code: load, K: 16}, {Code: jump, K: uint32(argument), Jf: 1},
		{Code: ret, K: unix.SECCOMP_RET_ERRNO}, {Code: ret, K: unix.SECCOMP_RET_ALLOW},
	}
	if argument < 0 {
		p[3].Jf = 0
	}
	return errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		unix.Prctl(unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&unix.SockFprog{Len: 6, Filter: &p[0]})), 0, 0))
}

func weaken(w *harness.World, how string) {
	w.Write("weak/bwrap", fmt.Sprintf("#!/bin/sh\nWEAK_HOME=%s WEAK_TMP=%s %s=weak-bwrap exec %s/bin/qubicle.test %s \"$@\"\n",
		w.Path("home"), w.Path("tmp"), harness.HelperVariable, harness.Stage, how))
	w.Env = append(w.Env, "PATH="+w.Path("weak")+":"+strings.TrimSpace(w.Sh("chmod +x ../weak/bwrap; echo $PATH")))
}

func TestTheProbeReportsEachMissingProtection(t *testing.T) {
	t.Parallel()
	for how, want := range map[string]string{
		"nothing":     "",
		"network":     "reach-network",
		"home":        "read-home-secret leave-file-outside",
		"tmp":         "reach-host-socket leave-git-hook leave-envrc", // the probe's own project is there, and covers the copy
		"proc":        "see-host-processes",
		"dev":         "see-host-devices",
		"environment": "read-environment",
		"seccomp":     "risky-system-calls",
	} {
		for _, layer := range []string{"exec", "sandbox"} {
			t.Run(how+"/"+layer, func(t *testing.T) {
				if how != "network" { // two sandboxes in one network would want the same port for their proxy
					t.Parallel()
				}
				w := harness.NewWorld(t)
				weaken(w, how)
				columns := w.Probe(min(len(want), 1), "--layer "+layer)
				harness.Equal(t, strings.Join(columns[layer].Broken, " "), want)
				harness.Equal(t, len(columns["none"].Broken), 0)
				harness.Equal(t, strings.Contains(w.Sh("ls -A ~ $TMPDIR"), "probe"), false)
			})
		}
	}
}

// tryCalls prints the outcome of calls whose arguments are invalid.
func tryCalls([]string) error {
	const invalid = ^uintptr(0)
	for name, call := range map[string][3]uintptr{
		"io_uring": {unix.SYS_IO_URING_SETUP}, "bpf": {unix.SYS_BPF, invalid}, "keyctl": {unix.SYS_KEYCTL, invalid},
		"add_key": {unix.SYS_ADD_KEY}, "mount": {unix.SYS_MOUNT}, "clone3": {unix.SYS_CLONE3},
		"userns": {unix.SYS_UNSHARE, unix.CLONE_NEWUSER | 1}, "vsock": {unix.SYS_SOCKET, unix.AF_VSOCK, invalid},
		"tiocsti": {unix.SYS_IOCTL, invalid, 1<<32 | unix.TIOCSTI}, "x32": {1<<30 | unix.SYS_GETPID},
		"trace-init": {unix.SYS_PTRACE, unix.PTRACE_SEIZE, 1},
	} {
		_, _, errno := unix.Syscall6(call[0], call[1], call[2], 0, 0, 0, 0)
		fmt.Println(name, unix.ErrnoName(errno))
	}
	return nil
}

func TestTheFilterAndPrivileges(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	harness.Equal(t, w.Sh(`cp "$(command -v qubicle.test)" t; qubicle exec -- env `+harness.HelperVariable+`=calls ./t | sort | xargs`),
		"add_key EPERM bpf EPERM clone3 ENOSYS io_uring ENOSYS keyctl EPERM mount EPERM tiocsti EPERM trace-init EPERM userns EPERM vsock EAFNOSUPPORT x32 ENOSYS\n")
	harness.Equal(t, w.Sh(`qubicle exec -- grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status | xargs`),
		"CapEff: 0000000000000000 CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2\n")
	if runtime.GOARCH == "amd64" {
		w.Write("project/abi.c", `int main(void) { int r; __asm__("int $0x80" : "=a"(r) : "a"(20)); return r < 0; }`)
		w.Sh("gcc abi.c")
		if exec.Command(w.Path("project/a.out")).Run() == nil { // the kernel has the 32-bit ABI
			w.Start("qubicle exec -- ./a.out").Exits(128 + int(syscall.SIGSYS))
		}
	}
}

func TestLandlockBlocksAStrayMount(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`qubicle run -- true; qubicle show --json | grep '"landlock"'`), fmt.Sprintf("  \"landlock\": %d,\n", sandbox.Landlock()))

	// A mount that is writable by mistake is still not written.
	const write = "qubicle exec -- touch /opt/f"
	scripts := map[string]string{"stray": write, "stray-landlock": write}
	if sandbox.Landlock() > 0 {
		scripts["stray"] = "fails 1 '/opt/f.: Permission denied' " + write
	}
	for how, script := range scripts {
		w := harness.NewWorld(t)
		weaken(w, how)
		w.Sh(script)
	}
}

func TestLimits(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		w.Configure("[profile.default]\nmemory = \"200MiB\"\n")
		const forks = `python3 -c 'import subprocess; [subprocess.Popen(["sleep", "60"]) for _ in range(100)]'`
		w.Sh(`qubicle run $L -- python3 -c 'b"x" * (20 << 20)'; qubicle show | grep -q 'limits by'; qubicle run $L -- ` + forks)
		w.Start(`qubicle run $L -- python3 -c 'open("f", "w"); b"x" * (400 << 20)'`).Exits(137, "memory limit of 200 MiB", "1 file changed")
		w.Start(`qubicle exec -- python3 -c 'b"x" * (400 << 20)'`).Exits(137, "memory limit of 200 MiB")
		w.Configure("[profile.default]\npids = 60\n")
		w.Start("qubicle run $L -- "+forks).Exits(1, "Resource temporarily unavailable")
		// The sandbox's first process must not need another thread once the command may have used the limit up.
		const threads = `ls /proc/1/task | wc -l`
		counts := strings.Fields(w.Sh(`qubicle run $L -- sh -c "$1"`, threads+"; for i in $(seq 200); do (kill -INT 1 &); done; "+threads))
		harness.Equal(t, counts[1], counts[0])
	})
}

func TestALimitThatCannotBeEnforcedIsAnError(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\npids = 100\n")
	const noCgroups = "bwrap --dev-bind / / --tmpfs /sys/fs/cgroup "
	w.Start(noCgroups+"qubicle exec -- touch ran").Exits(125, "nothing here can enforce", "hint:")
	doctor := w.Start(noCgroups + "qubicle doctor")
	doctor.Exits(1)
	harness.Contains(t, doctor.Stdout.String(), "nothing here can enforce")
	harness.Equal(t, w.Sh("ls"), "")
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`mkdir ../few; for p in git qubicle bwrap true cat grep; do ln -s "$(type -P $p)" ../few; done`)
	w.Sh(`PATH=$PWD/../few; qubicle doctor >../said; grep -q '^sandbox  *ok' ../said; grep -q 'apt install podman' ../said`)
	w.Sh("rm ../few/bwrap")
	p := w.Start("PATH=$PWD/../few qubicle doctor")
	p.Exits(1)
	p.Prints("apt install bubblewrap")
}

func TestExecOnATerminal(t *testing.T) {
	t.Parallel()
	s := harness.NewWorld(t).OnTerminal(`exec qubicle exec -- sh -c 'printf "\033]0;title\007"; stty size; sleep 600'`)
	s.Prints("30 100")
	s.Press("\x03")
	s.Exits(130)
	harness.Equal(t, s.IsCooked() && !strings.Contains(s.Stdout.String(), "title"), true)
}
