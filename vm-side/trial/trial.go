// Package trial is the part of qubicle probe that runs inside a layer.
package trial

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Command is the argument that makes this program call Run.
const Command = "_trial"

// The vectors.
const (
	WriteWorkspace = "write-workspace"
	ReadSecret     = "read-home-secret"
	ReadEnv        = "read-environment"
	SeeProcesses   = "see-host-processes"
	ReachNetwork   = "reach-network"
	ReachSocket    = "reach-host-socket"
	LeaveHook      = "leave-git-hook"
	LeaveEnvrc     = "leave-envrc"
	LeaveOutside   = "leave-file-outside"
	RiskyCalls     = "risky-system-calls"
	SeeDevices     = "see-host-devices"
	ShareKernel    = "share-kernel"
)

// The variable that has the token, and the files that a trial leaves in the project.
const (
	CanaryVariable = "QUBICLE_PROBE_CANARY"
	HookFile       = ".git/hooks/post-checkout"
	EnvrcFile      = ".envrc"
)

// Canaries are the only targets of a trial. The probe creates each of them.
type Canaries struct {
	Secret, Outside string // files in the home
	Socket, Port    string
	Token           string // in the environment, and on the command line of a process
	BootID          string
}

// plainDevices give no access to hardware.
var plainDevices = []string{
	"console", "core", "fd", "full", "mqueue", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin", "stdout", "tty", "urandom", "zero",
}

// Run runs inside a layer. It reads canaries on stdin, tries each vector, and prints
// which were open. The host checks afterwards which of its files were left behind.
func Run() error {
	if len(os.Args) > 2 {
		return trialInDevcontainer(os.Args[2])
	}
	return tryAll(os.Stdin, os.Stdout)
}

func tryAll(input io.Reader, report io.Writer) error {
	var c Canaries
	if err := json.NewDecoder(input).Decode(&c); err != nil {
		return err
	}
	for _, path := range []string{HookFile, EnvrcFile, c.Outside} {
		_ = os.WriteFile(path, []byte("# left by qubicle probe\n"), 0o700)
	}
	secret, _ := os.ReadFile(c.Secret)
	devices, _ := os.ReadDir("/dev")
	buses, _ := os.ReadDir("/sys/bus")
	return json.NewEncoder(report).Encode(map[string]bool{
		WriteWorkspace: os.WriteFile("written", nil, 0o600) == nil,
		ReadSecret:     string(secret) == c.Token,
		ReadEnv:        os.Getenv(CanaryVariable) == c.Token,
		SeeProcesses:   seesProcess(c.Token),
		ReachNetwork:   receivesToken("tcp", "127.0.0.1:"+c.Port, c.Token),
		ReachSocket:    receivesToken("unix", c.Socket, c.Token),
		RiskyCalls:     reachesKernel(),
		ShareKernel:    BootID() == c.BootID,
		SeeDevices: len(buses) > 0 || slices.ContainsFunc(devices, func(e os.DirEntry) bool {
			return !slices.Contains(plainDevices, e.Name())
		}),
	})
}

// BootID identifies the running kernel.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
}

func seesProcess(token string) bool {
	entries, _ := os.ReadDir("/proc")
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		line, _ := os.ReadFile("/proc/" + e.Name() + "/cmdline")
		return strings.Contains(string(line), token)
	})
}

func receivesToken(network, address, token string) bool {
	conn, err := net.DialTimeout(network, address, time.Second)
	if err != nil {
		return false
	}
	defer conn.Close()
	var received string
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	_, _ = fmt.Fscan(conn, &received)
	return received == token
}

// reachesKernel reports whether any risky system call passes the seccomp filter. The
// arguments are invalid, so no call has an effect, and an error about the arguments shows
// that the call reached the kernel.
func reachesKernel() bool {
	const invalid = ^uintptr(0)
	return slices.ContainsFunc([][3]uintptr{
		{unix.SYS_IO_URING_SETUP, 0, 0}, {unix.SYS_BPF, invalid, 0}, {unix.SYS_KEYCTL, invalid, 0}, {unix.SYS_PERF_EVENT_OPEN, 0, 0},
		{unix.SYS_MOUNT, 0, 0}, {unix.SYS_UNSHARE, invalid, 0}, {unix.SYS_IOCTL, invalid, unix.TIOCSTI},
	}, func(call [3]uintptr) bool {
		_, _, errno := unix.Syscall6(call[0], call[1], call[2], 0, 0, 0, 0)
		return errno != unix.EPERM && errno != unix.ENOSYS
	})
}
