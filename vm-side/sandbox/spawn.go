package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
)

// spawner starts and reaps all of Init's children, on the one thread that is confined.
type spawner struct {
	work chan func()
	// exits has a channel for each child whose status somebody waits for.
	exits map[int]chan<- unix.WaitStatus
	// inWorkspace is closed when Init is in the job's folder, which children inherit.
	inWorkspace chan struct{}
	// rounds has the answer to a pause.
	rounds chan Round
	// stacks is nil unless the job has a Stack, or is a Layered command.
	stacks *stacks
	// user is nil unless programs run as another user than Init.
	user *syscall.Credential
	// settings are the variables of the image and of the job. foreign is the job's Foreign.
	settings []string
	foreign  bool
	// coldCaches are those of the job's Caches that were empty when its command started.
	coldCaches []string
	checkouts  *checkoutWatch
}

func newSpawner() *spawner {
	return &spawner{work: make(chan func()), exits: map[int]chan<- unix.WaitStatus{}, inWorkspace: make(chan struct{}), rounds: make(chan Round, 1)}
}

// serveUntil calls main in another goroutine, and serves it and all others until it returns.
func (s *spawner) serveUntil(main func()) {
	// Go would exit on these signals, and the job may send them. If we ignored them
	// instead, our children would too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	childChanged, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(childChanged, syscall.SIGCHLD)
	go func() {
		defer close(done)
		main()
	}()
	for {
		select {
		case do := <-s.work:
			do()
		case <-childChanged:
			s.reap()
		case <-done:
			return
		}
	}
}

func (s *spawner) reap() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WUNTRACED, nil)
		exit, awaited := s.exits[pid]
		switch {
		case errors.Is(err, unix.EINTR):
		case pid <= 0:
			return
		case awaited && status.Stopped():
			_ = unix.Kill(-pid, unix.SIGCONT) // no shell is there to continue it
		case awaited:
			delete(s.exits, pid)
			exit <- status
		}
	}
}

// do calls work on the confined thread, which can have its own mounts and current folder.
func (s *spawner) do(work func() error) error {
	done := make(chan error)
	s.work <- func() { done <- work() }
	return <-done
}

// run runs a program as the group p, in a session of its own, and returns its status.
func (s *spawner) run(p *processGroup, program Program, streams []*os.File) (int, error) {
	argv, onTerminal, env := program.Argv, program.Terminal != nil, os.Environ()
	_ = s.do(func() error { // which has the job's mounts
		program.Env = append(inherit(program.Inherited, slices.Concat(s.settings, program.Env), s.foreign), program.Env...)
		return nil
	})
	if program.Dir != "" {
		program.Env = append(program.Env, "PWD="+string(program.Dir))
	}
	for _, entry := range program.Env {
		name, _, _ := strings.Cut(entry, "=")
		env = append(process.EnvWithout(env, name), entry)
	}
	var dirErr error
	var pid int
	exit := make(chan unix.WaitStatus, 1)
	err := s.do(func() (err error) {
		if program.Dir != "" {
			dirErr = os.Chdir(string(program.Dir))
		} else {
			leaveDeletedFolder()
		}
		if dirErr != nil {
			return dirErr
		}
		command := argv
		if _, err := lookPath(argv[0]); err != nil {
			return err
		} else if onTerminal {
			command = append([]string{Guest, LeaderCommand}, argv...)
		}
		attributes := &syscall.SysProcAttr{Setsid: true, Setctty: onTerminal, Ctty: 1}
		if s.user != nil && !program.AsRoot {
			attributes.Credential = s.user
			for _, stream := range streams {
				_ = stream.Chown(int(s.user.Uid), int(s.user.Gid)) // so that /dev/stdout can be opened; /dev/null refuses
			}
		}
		pid, err = forkExec(command, env, streams, attributes)
		if err == nil {
			s.exits[pid] = exit
		}
		return err
	})
	if dirErr != nil {
		return failure.Internal, dirErr
	} else if err != nil {
		return cannotRun(argv[0], err)
	}
	p.last.Store(int64(pid))
	p.setGroup(pid)
	defer p.setGroup(0)
	if p.onStart != nil {
		p.onStart()
	}
	status := exitStatus(<-exit)
	s.checkouts.explain(status, streams[2])
	return status, nil
}

// leaveDeletedFolder enters the job's folder anew, or the nearest one above it, if the job has deleted the one that Init is in.
func leaveDeletedFolder() {
	if _, err := unix.Getwd(); err == nil {
		return
	}
	for dir := os.Getenv("PWD"); os.Chdir(dir) != nil && dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
	}
}

func exitStatus(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func cannotRun(program string, err error) (int, error) {
	name := untrusted.Name(untrusted.Clip(program, 200))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, exec.ErrNotFound) {
		return failure.NotFound, failure.Hint(fmt.Errorf("%s: command not found in the guest", name),
			"install it there, or name its folder and its interpreter's in read_only; a shell line needs sh -c '...'")
	}
	return failure.Refused, fmt.Errorf("%s: cannot be run: %w", name, err)
}

func lookPath(name string) (string, error) {
	program, err := exec.LookPath(name)
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return "", errors.Unwrap(err)
	}
	return program, nil
}

func forkExec(argv, env []string, streams []*os.File, sys *syscall.SysProcAttr) (pid int, err error) {
	program, err := lookPath(argv[0])
	if err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Env: env, Files: []uintptr{streams[0].Fd(), streams[1].Fd(), streams[2].Fd()}, Sys: sys}
	pid, err = syscall.ForkExec(program, argv, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script with no #! line, which execvp gives to the shell
		return syscall.ForkExec("/bin/sh", append([]string{"sh", program}, argv[1:]...), attr)
	}
	return pid, err
}

// processGroup is where signals are relayed to.
type processGroup struct {
	// onStart, if set, is called once the program has been started.
	onStart func()
	// signalled, if not nil, gets the first signal.
	signalled chan syscall.Signal

	// last is the newest group, even if its leader has ended.
	last atomic.Int64

	mu    sync.Mutex
	group int
	// pending is a signal that came while there was no group.
	pending syscall.Signal
}

func (p *processGroup) setGroup(group int) {
	p.mu.Lock()
	p.group = group
	pending := p.pending
	p.mu.Unlock()
	p.signal(pending)
}

func (p *processGroup) signal(signal syscall.Signal) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pending = signal
	if p.group != 0 && signal != 0 {
		p.pending = 0
		_ = unix.Kill(-p.group, signal) // the group may just have ended
	}
}

// relaySignals reads signal numbers from control until that ends.
func (p *processGroup) relaySignals(control *os.File) {
	for number := make([]byte, 1); ; {
		if _, err := control.Read(number); err != nil {
			return
		}
		p.signal(syscall.Signal(number[0]))
		select {
		case p.signalled <- syscall.Signal(number[0]):
		default:
		}
	}
}

// awaitSignal passes the first signal on to every process, and gives them a moment to end.
func (p *processGroup) awaitSignal() {
	_ = unix.Kill(-1, <-p.signalled) // it fails if there is no other process
	for deadline := time.Now().Add(2 * time.Second); !isAlone() && time.Now().Before(deadline); {
		time.Sleep(5 * time.Millisecond)
	}
}
