package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
)

// InitCommand is the argument that makes this program call Init.
const InitCommand = "_init"

const (
	controlFD = 3
	// maxJob is above the kernel's limit for arguments and environment.
	maxJob = 32 << 20
)

// Init is process 1 of a sandbox or container. It reads a Job from the control
// socket, answers with the far ends of the job's streams, relays signals, and
// reports the status once every other process is gone. If the socket closes it
// exits, and the kernel ends the rest.
func Init() error {
	if os.Getpid() != 1 {
		return errors.New("this command is only for the inside of a sandbox") // it kills all that it can see
	}
	runtime.LockOSThread() // the job inherits its confinement from this thread
	syscall.CloseOnExec(controlFD)
	// The job runs as our user. This keeps it from tracing us or taking our descriptors.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	control := os.NewFile(controlFD, "control")
	var job Job
	if err := frame.Read(control, maxJob, &job); err != nil {
		return err
	}
	// What the caller's shell left open without close-on-exec stops here.
	if err := unix.CloseRange(controlFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w", err)
	}
	if job.Protection != nil {
		if err := job.Protection.apply(); err != nil {
			return err
		}
	}
	if err := job.writeEnvAndFiles(); err != nil {
		return err
	}
	inner, outer, err := job.streams()
	if err != nil {
		return err
	}
	listeners, err := job.listen()
	if err != nil {
		return err
	}
	if err := sendFiles(append(outer, listeners...)); err != nil {
		return err
	}

	if job.Confinement != nil {
		if err := job.Confinement.apply(); err != nil {
			return err
		}
	}
	if _, err := control.Read(make([]byte, 1)); err != nil { // Process.Go
		return err
	}

	var s supervisor
	go s.relaySignals(control)
	status, err := s.run(job, inner)
	killAll()
	for _, f := range inner {
		f.Close()
	}
	last := report{Status: status}
	if err != nil {
		last.Problem = err.Error()
	}
	return frame.Write(control, last)
}

// streams makes the job's stdin, stdout and stderr, and their far ends. Made in
// here, they can be opened again through /dev/stdout and named by tty(1).
func (job Job) streams() (inner, outer []*os.File, err error) {
	inner, outer = make([]*os.File, 3), make([]*os.File, 3)
	for i := range inner {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return nil, nil, err
		}
		if i > 0 {
			ends[0], ends[1] = ends[1], ends[0]
		}
		inner[i], outer[i] = os.NewFile(uintptr(ends[0]), "job"), os.NewFile(uintptr(ends[1]), "job")
	}
	if job.Terminal == nil {
		return inner, outer, nil
	}
	master, tty, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	if err := pty.Setsize(master, &pty.Winsize{Rows: job.Terminal.Size.Rows, Cols: job.Terminal.Size.Cols}); err != nil {
		return nil, nil, err
	}
	if modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS); err == nil {
		modes.Iflag |= unix.IUTF8
		_ = unix.IoctlSetTermios(int(tty.Fd()), unix.TCSETS, modes) // only affects erasing
	}
	for i, onTerminal := range []bool{job.Terminal.Stdin, true, job.Terminal.Stderr} {
		if !onTerminal {
			continue
		}
		inner[i].Close()
		inner[i] = tty
		if i < 2 { // the far end of stderr stays a pipe, now at its end
			outer[i].Close()
			outer[i] = master
		}
	}
	return inner, outer, nil
}

func sendFiles(files []*os.File) error {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
		defer f.Close()
	}
	return unix.Sendmsg(controlFD, []byte{0}, unix.UnixRights(fds...), nil, 0)
}

// supervisor runs the job's programs one after the other.
type supervisor struct {
	group   atomic.Int64 // of the program that runs now
	pending atomic.Int64 // a signal that came when none did
}

func (s *supervisor) relaySignals(control *os.File) {
	// Go would die of these, and the job may send them. Ignoring them would be inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	for b := make([]byte, 1); ; {
		if _, err := control.Read(b); err != nil {
			os.Exit(failure.Internal)
		}
		s.pending.Store(int64(b[0]))
		s.deliver()
	}
}

func (s *supervisor) deliver() {
	if group := s.group.Load(); group != 0 {
		if pending := s.pending.Swap(0); pending != 0 {
			_ = unix.Kill(-int(group), syscall.Signal(pending)) // it may just have ended
		}
	}
}

func (s *supervisor) run(job Job, streams []*os.File) (int, error) {
	if err := errors.Join(os.Chdir(string(job.Dir)), os.Setenv("PWD", string(job.Dir))); err != nil {
		return failure.Internal, err
	}
	if len(job.Setup) > 0 {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return failure.Internal, err
		}
		status, err := s.runProgram(job.Setup, []*os.File{null, streams[2], streams[2]}, false)
		if err == nil && status != 0 {
			err = failure.Hint(fmt.Errorf("%s exited with status %d", untrusted.Shell(job.Setup...), status),
				"the command did not run; mend setup in the profile")
		}
		if err != nil {
			return failure.Internal, fmt.Errorf("setup failed: %w", err)
		}
	}
	return s.runProgram(job.Argv, streams, job.Terminal != nil)
}

func (s *supervisor) runProgram(argv []string, streams []*os.File, onTerminal bool) (int, error) {
	pid, err := spawn(argv, streams, onTerminal)
	name := untrusted.Name(untrusted.Clip(argv[0], 200))
	switch {
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound):
		return failure.NotFound, failure.Hint(fmt.Errorf("%s: command not found in the guest", name),
			"install it there, or name its folder and its interpreter's in read_only; a shell line needs sh -c '...'")
	case err != nil:
		return failure.Refused, fmt.Errorf("%s: cannot be run: %w", name, err)
	}
	s.group.Store(int64(pid))
	defer s.group.Store(0)
	s.deliver()
	for {
		var status unix.WaitStatus
		switch reaped, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR) || err == nil && reaped != pid:
		case err != nil:
			return failure.Internal, err
		case status.Stopped():
			_ = unix.Kill(-pid, unix.SIGCONT) // Ctrl-Z has no shell to return to
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}

func spawn(argv []string, streams []*os.File, onTerminal bool) (pid int, err error) {
	program, err := exec.LookPath(argv[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return 0, errors.Unwrap(err)
	}
	attr := &syscall.ProcAttr{
		Env:   os.Environ(),
		Files: []uintptr{streams[0].Fd(), streams[1].Fd(), streams[2].Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: onTerminal, Ctty: 1},
	}
	pid, err = syscall.ForkExec(program, argv, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line, as execvp treats it
		return syscall.ForkExec("/bin/sh", append([]string{"sh", program}, argv[1:]...), attr)
	}
	return pid, err
}

// killAll ends what the job left in the background and waits until it is gone,
// so that nothing writes to the workspace after the status is known.
func killAll() {
	_ = unix.Kill(-1, unix.SIGKILL) // fails when there is nobody
	for {
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
