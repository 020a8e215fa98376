package probe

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

// TrialCommand is the argument that makes this program call Trial.
const TrialCommand = "_trial"

// canaries are the only targets of a trial. The probe creates each of them.
type canaries struct {
	Secret, Outside string // files in the home
	Socket, Port    string
	Token           string // in the environment, and on the command line of a process
	BootID          string
}

// plainDevices give no access to hardware.
var plainDevices = []string{
	"console", "core", "fd", "full", "mqueue", "null", "ptmx", "pts", "random", "shm", "stderr", "stdin", "stdout", "tty", "urandom", "zero",
}

// Trial runs inside a layer. It reads canaries on stdin, tries each vector, and prints
// which were open. The host checks afterwards which of its files were left behind.
func Trial() error {
	if len(os.Args) > 2 {
		return trialInDevcontainer(os.Args[2])
	}
	return tryAll(os.Stdin, os.Stdout)
}

func tryAll(input io.Reader, report io.Writer) error {
	var c canaries
	if err := json.NewDecoder(input).Decode(&c); err != nil {
		return err
	}
	for _, path := range []string{hookFile, envrcFile, c.Outside} {
		_ = os.WriteFile(path, []byte("# left by qubicle probe\n"), 0o700)
	}
	secret, _ := os.ReadFile(c.Secret)
	devices, _ := os.ReadDir("/dev")
	buses, _ := os.ReadDir("/sys/bus")
	return json.NewEncoder(report).Encode(map[string]bool{
		writeWorkspace: os.WriteFile("written", nil, 0o600) == nil,
		readSecret:     string(secret) == c.Token,
		readEnv:        os.Getenv(canaryVariable) == c.Token,
		seeProcesses:   seesProcess(c.Token),
		reachNetwork:   receivesToken("tcp", "127.0.0.1:"+c.Port, c.Token),
		reachSocket:    receivesToken("unix", c.Socket, c.Token),
		riskyCalls:     reachesKernel(),
		shareKernel:    bootID() == c.BootID,
		seeDevices: len(buses) > 0 || slices.ContainsFunc(devices, func(e os.DirEntry) bool {
			return !slices.Contains(plainDevices, e.Name())
		}),
	})
}

func bootID() string {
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
