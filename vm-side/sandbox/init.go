package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/internal/version"
)

// InitCommand is the argument that makes this program call Init.
const InitCommand = "_init"

// InitArgv starts Init. A Job is no stable protocol, so Init takes one only from its own release.
var InitArgv = []string{Guest, InitCommand, version.Version}

// bareFlag follows InitArgv for a View that is Bare.
const bareFlag = "--bare"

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
	if slices.Contains(os.Args, bareFlag) { // it then has no namespace, and adopts the job's orphans instead
		_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // an old gVisor lacks this; killAll then reaches only the job's group
	} else if os.Getpid() != 1 {
		return errors.New("this command is only for the inside of a sandbox") // it kills every process that it can see
	}
	if len(os.Args) > 2 && os.Args[2] != version.Version {
		return failure.Hint(fmt.Errorf("qubicle has version %s, and qubicle-guest has %s", os.Args[2], version.Version), "install both from one release")
	}
	runtime.GOMAXPROCS(5)  // a thread that waits on a socket keeps its processor for up to 10 ms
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
	if err := unix.CloseRange(controlFD, math.MaxInt32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w", err)
	}
	reclaim := job.Root.reclaimer()
	s := newSpawner()
	streams, requests, err := job.prepare(control, s)
	if err != nil {
		return err
	}
	if job.PidsLimited { // it takes a millisecond or two
		reserveThreads()
	}
	if _, err := control.Read(make([]byte, 1)); err != nil { // which Process.Resume sends
		return err
	}

	main := &processGroup{signalled: make(chan syscall.Signal, 1)}
	go func() {
		main.relaySignals(control)
		if job.Root != nil || os.Getpid() != 1 { // otherwise our exit does all that is needed
			killAll(main)
			reclaim()
		}
		os.Exit(failure.Internal)
	}()
	go s.serveRequests(requests)
	var last report
	s.serveUntil(func() { last = newReport(s.runJob(job, main, streams, control)) })
	last.Filled = slices.DeleteFunc(s.coldCaches, func(name string) bool { return !isFilled(name) })
	killAll(main)
	s.stacks.settle()
	reclaim()
	closeAll(streams)
	return frame.Write(control, last)
}

// prepare sets the sandbox up, hands out its descriptors and confines the calling
// thread. It returns the job's streams, and the socket on which requests arrive.
func (job Job) prepare(control *os.File, s *spawner) (streams []*os.File, requests *os.File, err error) {
	if job.JoinsNetwork {
		if err := joinNetwork(control); err != nil {
			return nil, nil, err
		}
	}
	job.Root.uncoverProc()
	redirected, lack, err := job.useCapabilities(control, s)
	if err != nil {
		return nil, nil, err
	}
	// Podman gives every container that TERM.
	s.settings, s.foreign = append(slices.DeleteFunc(os.Environ(), func(entry string) bool { return entry == "TERM=xterm" }), job.Env...), job.Foreign
	if err := job.writeEnvAndFiles(); err != nil {
		return nil, nil, err
	}
	if err := setEnv(inherit(job.Inherited, s.settings, s.foreign)); err != nil {
		return nil, nil, err
	}
	if err := job.Proxied.apply(redirected != nil && lack == nil, job.Root == nil); err != nil {
		return nil, nil, err
	}
	if err := job.Root.protect(); err != nil {
		return nil, nil, err
	}
	s.user, err = job.Root.credential()
	if err != nil {
		return nil, nil, err
	}
	job.writeAccount(s.ids())
	if job.mounts() && job.Root == nil { // root keeps them all, or loses some to its Confinement
		var keep []uintptr
		if job.ReadsAll {
			keep = append(keep, unix.CAP_DAC_READ_SEARCH)
		}
		if err := limitCapabilities(keep); err != nil {
			return nil, nil, err
		}
	}
	s.checkouts = watchCheckouts(job.Checkouts)
	streams, outer, err := job.streams()
	if err != nil {
		return nil, nil, err
	}
	requests, outerRequests, err := SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, nil, err
	}
	listeners, err := job.listen()
	if err != nil {
		return nil, nil, err
	}
	files := slices.Concat(outer, []*os.File{outerRequests}, redirected, listeners)
	if job.SharesNetwork {
		network, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			return nil, nil, err
		}
		files = append(files, network)
	}
	if err := sendFiles(control, files); err != nil {
		return nil, nil, err
	}
	if lack != nil {
		_ = frame.Write(control, report{Notice: fmt.Sprintf("%s: %v", cannotRedirect, lack)}) // Init notices a closed socket
	}
	if s.user != nil {
		job.Root.reclaimer()() // what root has just written is the user's
	}
	if job.Confinement != nil {
		err = job.Confinement.apply()
	}
	if err == nil && s.stacks != nil && !s.stacks.ReadOnly {
		err = s.stacks.interceptRenames()
	}
	return streams, requests, err
}

// useCapabilities makes the job's own network and mounts for the calling thread and all that it
// starts. Only the network is made before the workspace is ready. The job can run despite a lack.
func (job Job) useCapabilities(control *os.File, s *spawner) (redirected []*os.File, lack, err error) {
	if job.Redirect {
		var tcpPort, udpPort int
		lack = ownNetwork()
		redirected, tcpPort, udpPort, err = job.redirectSockets()
		if err != nil {
			return nil, nil, err
		}
		if lack == nil {
			lack = redirect(tcpPort, udpPort, job.Bridged)
		}
	}
	if _, err := control.Read(make([]byte, 1)); err != nil || !job.mounts() { // which StartThrough sends
		return nil, nil, err
	}
	s.stacks, err = job.mount(control)
	if err == nil && job.Redirect && lack == nil {
		lack = replaceResolverFiles()
	}
	return redirected, lack, err
}

// mounts reports whether Init has been given capabilities for the job.
func (job Job) mounts() bool {
	return job.Stack != nil || job.Layered != nil || len(job.Overlays) > 0 || job.Redirect || job.MountsAccount
}

func (s *spawner) runJob(job Job, p *processGroup, streams []*os.File, control *os.File) (int, error) {
	enter := func() error { return errors.Join(os.Chdir(string(job.Dir)), os.Setenv("PWD", string(job.Dir))) }
	if err := s.do(enter); err != nil {
		return failure.Internal, err
	}
	close(s.inWorkspace)
	if err := s.runSteps(p, job.Before, streams[2]); err != nil {
		return failure.Internal, err
	}
	err := s.do(func() (err error) {
		s.coldCaches = slices.DeleteFunc(job.Caches, isFilled)
		job.Argv, err = bring(job.Brought, job.Argv)
		if err != nil {
			return err
		}
		return enter() // a step may have had another folder
	})
	if err != nil {
		return failure.NotFound, err
	}
	p.onStart = func() { _ = frame.Write(control, report{Running: true}) } // relaySignals notices a closed socket
	if job.Lasting {
		p.awaitSignal()
		return 0, nil
	}
	status, err := s.run(p, Program{Argv: job.Argv, Terminal: job.Terminal}, streams)
	p.onStart = nil
	if status == 0 && err == nil && job.Pauses {
		status, err = s.runRounds(job, p, streams, control)
	}
	if status != 0 || err != nil {
		return status, err
	}
	if err := s.runSteps(p, job.After, streams[2]); err != nil {
		return failure.Internal, err
	}
	return 0, nil
}

func (s *spawner) runSteps(p *processGroup, steps []Step, stderr *os.File) error {
	for _, step := range steps {
		if step.Probe != nil {
			s.probe(*step.Probe, stderr)
			continue
		}
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		status, err := s.run(p, step.Program, []*os.File{null, stderr, stderr})
		null.Close()
		if err == nil && status != 0 {
			err = failure.Hint(fmt.Errorf("%s exited with status %d", untrusted.Clip(untrusted.Shell(step.Argv...), 500), status),
				"the command did not run; %s", step.Cure)
		}
		if err != nil {
			return fmt.Errorf("%s failed: %w", step.Name, err)
		}
	}
	return nil
}

// killAll ends what the job left in the background and waits until it is gone,
// so that nothing writes to the workspace after the status is known.
func killAll(job *processGroup) {
	inNamespace := os.Getpid() == 1
	if inNamespace {
		_ = unix.Kill(-1, unix.SIGKILL) // it fails if there is no other process
	} else if group := job.last.Load(); group != 0 {
		_ = unix.Kill(-int(group), unix.SIGKILL)
	}
	for {
		if !inNamespace {
			killChildren() // theirs then become ours
		}
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return
		}
	}
}

func killChildren() {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); bytes.Contains(status, fmt.Appendf(nil, "\nPPid:\t%d\n", os.Getpid())) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			_ = unix.Kill(pid, unix.SIGKILL) // it may just have ended
		}
	}
}
