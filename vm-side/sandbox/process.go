package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
)

const (
	// maxReport holds a status and a message that names a program.
	maxReport = 16 << 10
	// killTimeout is how long the sandbox may take to exit before it gets SIGKILL.
	killTimeout = 10 * time.Second
)

// Job is what Init is to run.
type Job struct {
	Argv     exact.List         `json:"argv"`
	Env      exact.List         `json:"env"`
	Dir      exact.String       `json:"dir"`
	Terminal *runproto.Terminal `json:"terminal,omitempty"`
	// Confinement is nil only where the user has asked for no sandbox.
	Confinement *Confinement `json:"confinement,omitempty"`
	Stack       *Stack       `json:"stack,omitempty"`
	Layered     *Layered     `json:"layered,omitempty"`
	Overlays    []Overlay    `json:"overlays,omitempty"`
	Files       []File       `json:"files,omitempty"`
	// ReadsAll is as in a View.
	ReadsAll bool `json:"reads_all,omitempty"`
	// Listen has paths, and addresses of the job's loopback, for Process.Listeners.
	Listen []string `json:"listen,omitempty"`
	// Lasting means that there is no Argv. The sandbox serves requests until it gets a signal.
	Lasting bool `json:"lasting,omitempty"`
	// Pauses means that Init waits for Process.NextRound whenever Argv has succeeded.
	Pauses bool `json:"pauses,omitempty"`
	// Redirect asks for Process.Redirected. The View must have it set too.
	Redirect bool    `json:"redirect,omitempty"`
	Proxied  Proxied `json:"proxied,omitzero"`
	// Bridged also redirects the traffic of containers that the job starts.
	Bridged bool `json:"bridged,omitempty"`
	// PidsLimited is set if Init may share a limit on processes with the job.
	PidsLimited bool `json:"pids_limited,omitempty"`

	// Before runs ahead of Argv, and After once that has succeeded.
	Before []Step `json:"before,omitempty"`
	After  []Step `json:"after,omitempty"`
	// Root is set if the job is root in a container or a machine, or may become that.
	Root *Root `json:"root,omitempty"`
	// ImageHome is a folder whose content the job's home starts with.
	ImageHome exact.String      `json:"image_home,omitempty"`
	Brought   *runproto.Brought `json:"brought,omitempty"`
	// Account, if set, is given an entry. That takes a mount in a read-only system, and so a View that has MountsAccount too.
	Account       *Account `json:"account,omitempty"`
	MountsAccount bool     `json:"mounts_account,omitempty"`
	// Inherited yields to Env, and to the image's variables.
	Inherited runproto.Inherited `json:"inherited,omitzero"`
	// Foreign is set if the job's system is not that of the machine that it inherits from.
	Foreign bool `json:"foreign,omitempty"`
	// Checkouts is as in a runproto.FromPath.
	Checkouts map[string]string `json:"checkouts,omitempty"`
	// Caches are folders below ~/. Process.UntrustedFilled names those that the job has filled.
	Caches []string `json:"caches,omitempty"`
	// SharesNetwork asks for Process.Network. A job that JoinsNetwork gets Network in place of its own.
	SharesNetwork bool     `json:"shares_network,omitempty"`
	JoinsNetwork  bool     `json:"joins_network,omitempty"`
	Network       *os.File `json:"-"`
	// Ready, if set, is awaited once the sandbox is starting, and before Init mounts or writes anything.
	Ready func() error `json:"-"`
}

// Step is a command that must succeed. It has no input, and its output goes to stderr.
type Step struct {
	// Name is what an error calls it, and Cure is that error's hint.
	Name string `json:"name"`
	Cure string `json:"cure,omitempty"`
	// Probe, if set, takes the place of the Program.
	Probe *Probe `json:"probe,omitempty"`
	Program
}

// report is how Init says that a program has ended, or that a request has failed.
type report struct {
	// Running is set in a report that comes before the last, when the job's command has started.
	Running bool `json:"running,omitempty"`
	// Paused is set in such a report when a round has succeeded.
	Paused bool `json:"paused,omitempty"`
	// Notice is set in a report that comes before the last, about something that the job will lack.
	Notice string `json:"notice,omitempty"`
	// Alone is set if the program has left no process behind, and no other is running.
	Alone   bool     `json:"alone,omitempty"`
	Filled  []string `json:"filled,omitempty"`
	Status  int      `json:"status"`
	Problem string   `json:"problem,omitempty"`
}

func newReport(status int, err error) report {
	if err != nil {
		return report{Status: status, Problem: err.Error()}
	}
	return report{Status: status}
}

// Process is a running job. Its owner closes the streams and listeners.
type Process struct {
	Stdin          *os.File
	Stdout, Stderr *Output
	// Listeners has a socket for each entry of the job's Listen.
	Listeners []*os.File
	// Redirected has two sockets, if the job has asked for them. The first gets every TCP connection to
	// an IPv4 address outside 127.0.0.0/8, and the second every UDP packet to port 53.
	Redirected []*os.File
	// Network is the job's network namespace, if the job has asked for it.
	Network *os.File
	// Init is the ID, outside the sandbox, of the ancestor of all the job's processes.
	Init int
	// UntrustedFilled is set by Wait, to some of the job's Caches.
	UntrustedFilled []string
	// OnRunning, if set, is called by Wait when the set-up is done and the command has started.
	OnRunning func()
	// OnPaused is called by Wait, for a job that Pauses. NextRound must follow.
	OnPaused func()
	// OnNotice, if set, is called by Wait with what the job lacks.
	OnNotice func(string)

	control *os.File
	// requests and child are nil for a program that Process.Start started.
	requests *os.File
	// child is bubblewrap or Podman. Its stderr is also Init's, but not the job's.
	child          *process.Child
	reap           sync.Once
	emptied, alone bool
	killed         atomic.Bool
}

// Start gives job to the Init that cmd starts. The job waits for Resume.
func Start(cmd *exec.Cmd, job Job) (*Process, error) { return StartThrough(cmd, nil, job) }

// StartThrough is Start for a command that cannot pass a descriptor on. Its Init is started by
// Connect, which gets the descriptor from listener. The caller closes listener, which may be nil.
func StartThrough(cmd *exec.Cmd, listener *net.UnixListener, job Job) (*Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.SetsockoptInt(pair[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "control")
	p := &Process{control: os.NewFile(uintptr(pair[0]), "control")}
	cmd.ExtraFiles = append([]*os.File{theirs}, cmd.ExtraFiles...)
	p.child, err = process.Start(cmd)
	if err == nil && listener != nil {
		sendToFirstCaller(listener, theirs, p.child.Exited())
	}
	theirs.Close()
	if err != nil {
		p.control.Close()
		return nil, fmt.Errorf("cannot start the sandbox: %w", err)
	}

	// If an engine's client is killed, a container that never starts can keep the other end open.
	answered := make(chan struct{})
	defer close(answered)
	go func() {
		select {
		case <-answered:
		case <-p.child.Exited():
			if raw, err := p.control.SyscallConn(); err == nil && !p.child.Wait(0).Exited() {
				_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
			}
		}
	}()
	var files []*os.File
	err = frame.Write(p.control, job)
	if err == nil && job.JoinsNetwork {
		err = sendOpenFiles(p.control, []*os.File{job.Network})
	}
	if job.Ready != nil && job.Ready() != nil {
		p.Close()
		return nil, job.Ready()
	}
	if err == nil {
		_, err = p.control.Write([]byte{0})
	}
	if err == nil && job.Layered != nil && job.Layered.Joins {
		err = sendOpenFiles(p.control, []*os.File{job.Layered.Mount})
	}
	count := 4 + len(job.Listen)
	if job.SharesNetwork {
		count++
	}
	if job.Redirect {
		count += 2
	}
	if err == nil {
		files, p.Init, err = receiveFiles(p.control, count)
	}
	if err != nil {
		p.Close()
		if state := p.child.Wait(0); !state.Exited() {
			return nil, fmt.Errorf("cannot start the sandbox, because %s was killed (%s) %s", filepath.Base(cmd.Path), state, &p.child.UntrustedStderr)
		} else if !peerIsGone(err) { // Init then says only that we have closed the socket
			return nil, fmt.Errorf("cannot start the sandbox: %w", err)
		}
		return nil, Diagnose(p.child.UntrustedStderr.String())
	}
	p.setStreams(files)
	p.requests = files[3]
	if job.SharesNetwork {
		p.Network, files = files[count-1], files[:count-1]
	}
	p.Listeners = files[4:]
	if job.Redirect {
		p.Redirected, p.Listeners = files[4:6], files[6:]
	}
	return p, nil
}

// Resume lets the job run.
func (p *Process) Resume() { p.Signal(0) }

func (p *Process) setStreams(files []*os.File) {
	p.Stdin, p.Stdout, p.Stderr = files[0], &Output{file: files[1]}, &Output{file: files[2]}
}

// Resize sets the size of the job's terminal, if it has one.
func (p *Process) Resize(size runproto.TerminalSize) {
	if raw, err := p.Stdout.file.SyscallConn(); err == nil { // the terminal's master
		_ = raw.Control(func(fd uintptr) {
			_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
		})
	}
}

// Signal sends a signal to the job's process group. A job that has ended gets none.
func (p *Process) Signal(signal syscall.Signal) { _, _ = p.control.Write([]byte{byte(signal)}) }

// Wait returns the job's exit status once none of its processes is left. The
// error is for a job that could not be run.
func (p *Process) Wait() (int, error) {
	var untrustedReport report
	if err := frame.Read(p.control, maxReport, &untrustedReport); err != nil {
		p.Close()
		if p.child == nil {
			return failure.Internal, errors.New("the run ended, or the session did, before this command did")
		}
		return failure.Internal, fmt.Errorf("the sandbox ended before its command did (%s) %s", p.child.Wait(killTimeout), &p.child.UntrustedStderr)
	}
	if untrustedReport.Notice != "" {
		if p.OnNotice != nil {
			p.OnNotice(untrusted.Text(untrustedReport.Notice))
		}
		return p.Wait()
	}
	if untrustedReport.Running {
		if p.OnRunning != nil {
			p.OnRunning()
		}
		return p.Wait()
	}
	if untrustedReport.Paused && p.OnPaused != nil {
		p.OnPaused()
		return p.Wait()
	}
	p.emptied, p.alone, p.UntrustedFilled = true, untrustedReport.Alone, untrustedReport.Filled
	status := untrustedReport.Status & 0xff
	if untrustedReport.Problem != "" {
		return status, failure.WithStatus(status, errors.New(untrusted.Text(untrustedReport.Problem)))
	}
	return status, nil
}

// StopWithin sends a signal, and kills the program if it has not ended after grace.
func (p *Process) StopWithin(grace time.Duration, signal syscall.Signal) {
	p.Signal(signal)
	time.AfterFunc(grace, func() { p.Signal(syscall.SIGKILL) })
}

// Emptied reports whether Wait has learnt that none of the job's processes is left.
func (p *Process) Emptied() bool { return p.emptied }

// WasKilled reports whether the command that started Init may have left it running. It is true if Start has failed.
func (p *Process) WasKilled() bool { return p == nil || p.killed.Load() }

// Alone reports whether the sandbox had no other process when a program from Start ended.
func (p *Process) Alone() bool { return p.alone }

// Close ends whatever still runs and waits until the sandbox is gone.
func (p *Process) Close() {
	p.reap.Do(func() {
		if p.child != nil {
			_ = unix.Shutdown(int(p.control.Fd()), unix.SHUT_RDWR) // Init exits at EOF
			p.killed.Store(!p.child.Wait(killTimeout).Exited())    // the status that counts is the job's
			p.requests.Close()
		}
		p.control.Close()
	})
}
