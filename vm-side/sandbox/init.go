package sandbox

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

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
// socket, answers with the outer ends of the job's streams, relays signals, and
// reports the status once every other process is gone. If the socket closes, Init
// exits, and the kernel ends every other process.
func Init() error {
	if os.Getpid() != 1 {
		return errors.New("this command is only for the inside of a sandbox") // it kills every process that it can see
	}
	runtime.LockOSThread() // programs inherit their confinement from this thread
	// The job runs as our user. This keeps it from tracing us or taking our descriptors.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	control := os.NewFile(controlFD, "control")
	var job Job
	if err := frame.Read(control, maxJob, &job); err != nil {
		return err
	}
	// The job must not inherit what the caller's shell left open without close-on-exec.
	if err := unix.CloseRange(controlFD, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w", err)
	}
	s := newSpawner()
	streams, requests, err := job.prepare(control, s)
	if err != nil {
		return err
	}
	if _, err := control.Read(make([]byte, 1)); err != nil { // which Process.Resume sends
		return err
	}

	main := &processGroup{signalled: make(chan syscall.Signal, 1)}
	go func() {
		main.relaySignals(control)
		os.Exit(failure.Internal)
	}()
	go s.serveRequests(requests)
	var last report
	s.serveUntil(func() { last = newReport(s.runJob(job, main, streams, control)) })
	killAll()
	closeAll(streams)
	return frame.Write(control, last)
}

// prepare sets the sandbox up, hands out its descriptors and confines the calling
// thread. It returns the job's streams, and the socket on which requests arrive.
func (job Job) prepare(control *os.File, s *spawner) (streams []*os.File, requests *os.File, err error) {
	redirected, lack, err := job.useCapabilities(s)
	if err != nil {
		return nil, nil, err
	}
	if err := job.writeEnvAndFiles(); err != nil {
		return nil, nil, err
	}
	streams, outer, err := job.streams()
	if err != nil {
		return nil, nil, err
	}
	requests, outerRequests, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	listeners, err := job.listen()
	if err != nil {
		return nil, nil, err
	}
	if err := sendFiles(control, slices.Concat(outer, []*os.File{outerRequests}, redirected, listeners)); err != nil {
		return nil, nil, err
	}
	if lack != nil {
		_ = frame.Write(control, report{Notice: fmt.Sprintf("%s: %v", cannotRedirect, lack)}) // Init notices a closed socket
	}
	if job.Confinement != nil {
		err = job.Confinement.apply()
	}
	return streams, requests, err
}

// useCapabilities makes the job's own mounts and network for the calling thread and all that it
// starts, and then gives the capabilities up. The job can run despite a lack.
func (job Job) useCapabilities(s *spawner) (redirected []*os.File, lack, err error) {
	if job.Protection == nil && len(job.Overlays) == 0 && !job.Redirect {
		return nil, nil, nil
	}
	protector, err := job.mount()
	if err == nil && job.Lasting && protector != nil {
		s.protect, err = protector.keep()
	}
	if err != nil {
		return nil, nil, err
	}
	if job.Redirect {
		var tcpPort, udpPort int
		lack = ownNetwork()
		redirected, tcpPort, udpPort, err = redirectSockets()
		if err != nil {
			return nil, nil, err
		}
		if lack == nil {
			lack = redirect(tcpPort, udpPort)
		}
	}
	return redirected, lack, dropCapabilities()
}

func (s *spawner) runJob(job Job, p *processGroup, streams []*os.File, control *os.File) (int, error) {
	if err := s.do(func() error { return errors.Join(os.Chdir(string(job.Dir)), os.Setenv("PWD", string(job.Dir))) }); err != nil {
		return failure.Internal, err
	}
	close(s.inWorkspace)
	if len(job.Setup) > 0 {
		null, err := os.Open(os.DevNull)
		if err != nil {
			return failure.Internal, err
		}
		status, err := s.run(p, Program{Argv: job.Setup}, []*os.File{null, streams[2], streams[2]})
		if err == nil && status != 0 {
			err = failure.Hint(fmt.Errorf("%s exited with status %d", untrusted.Shell(job.Setup...), status),
				"the command did not run; fix setup in the profile")
		}
		if err != nil {
			return failure.Internal, fmt.Errorf("setup failed: %w", err)
		}
	}
	p.onStart = func() { _ = frame.Write(control, report{Running: true}) } // relaySignals notices a closed socket
	if job.Lasting {
		p.awaitSignal()
		return 0, nil
	}
	return s.run(p, Program{Argv: job.Argv, Terminal: job.Terminal}, streams)
}

// killAll ends what the job left in the background and waits until it is gone,
// so that nothing writes to the workspace after the status is known.
func killAll() {
	_ = unix.Kill(-1, unix.SIGKILL) // it fails if there is no other process
	for {
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
