package sandbox

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
)

// While the job runs, the process outside can ask Init for another program or for a
// connection. It sends one end of a new socket pair, and then a request on the other.

// request asks for a program if it has Argv, for a Refresh, a Round or the Workspace if it has that, or for a
// connection to Port, on Host or else on loopback.
type request struct {
	Program
	Refresh   *Refresh   `json:"refresh,omitempty"`
	Round     *Round     `json:"round,omitempty"`
	Workspace bool       `json:"workspace,omitempty"`
	Host      netip.Addr `json:"host,omitzero"`
	Port      uint16     `json:"port,omitempty"`
}

// Program is another program for a sandbox. Env adds to the job's variables. Without Dir, it
// starts in the job's folder.
type Program struct {
	Argv      exact.List         `json:"argv,omitempty"`
	Terminal  *runproto.Terminal `json:"terminal,omitempty"`
	Dir       exact.String       `json:"dir,omitempty"`
	Env       exact.List         `json:"env,omitempty"`
	Inherited runproto.Inherited `json:"inherited,omitzero"`
	// AsRoot ignores the User of the job's Root.
	AsRoot bool `json:"as_root,omitempty"`
}

// ErrEnded is the error for a request that comes too late.
var ErrEnded = errors.New("the sandbox has ended")

const dialTimeout = 10 * time.Second

// Start starts another program in the sandbox, with the job's confinement. If its Process is
// closed first, it gets SIGHUP.
func (p *Process) Start(program Program) (*Process, error) {
	control, files, err := p.ask(request{Program: program}, 3)
	if err != nil {
		return nil, err
	}
	other := &Process{control: control}
	other.setStreams(files)
	return other, nil
}

// Refresh is for a job that has a Stack.
func (p *Process) Refresh(r Refresh) error {
	control, _, err := p.ask(request{Refresh: &r}, 0)
	if err == nil {
		control.Close()
	}
	return err
}

// Dial connects to a port on the sandbox's loopback.
func (p *Process) Dial(port uint16) (net.Conn, error) { return p.DialAddress(netip.Addr{}, port) }

// DialAddress is Dial for one local address, unless that is the zero value.
func (p *Process) DialAddress(host netip.Addr, port uint16) (net.Conn, error) {
	control, files, err := p.ask(request{Host: host, Port: port}, 1)
	if err != nil {
		return nil, err
	}
	control.Close()
	defer files[0].Close()
	return net.FileConn(files[0])
}

// ask returns the request's own control socket, and the descriptors of Init's answer.
func (p *Process) ask(r request, count int) (control *os.File, files []*os.File, err error) {
	control, theirs, err := SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, nil, err
	}
	var untrustedReport report
	answered := sendFiles(p.requests, []*os.File{theirs}) == nil && frame.Write(control, r) == nil && frame.Read(control, maxReport, &untrustedReport) == nil
	switch {
	case !answered:
		err = ErrEnded
	case untrustedReport.Problem != "":
		err = errors.New(untrusted.Text(untrustedReport.Problem))
	case count > 0:
		files, _, err = receiveFiles(control, count)
	}
	if err != nil {
		control.Close()
		return nil, nil, err
	}
	return control, files, nil
}

// serveRequests is Init's side.
func (s *spawner) serveRequests(requests *os.File) {
	<-s.inWorkspace
	for {
		files, _, err := receiveFiles(requests, 1)
		if err != nil {
			return
		}
		go func() {
			control := files[0]
			defer control.Close()
			var r request
			if frame.Read(control, maxJob, &r) != nil {
				return
			}
			if err := s.serve(control, r); err != nil {
				_ = frame.Write(control, newReport(failure.Internal, err))
			}
		}()
	}
}

// serve answers a request, unless it returns an error.
func (s *spawner) serve(control *os.File, r request) error {
	switch {
	case len(r.Argv) > 0:
		return s.serveExec(control, r)
	case r.Round != nil:
		s.rounds <- *r.Round
		return frame.Write(control, report{})
	case r.Workspace:
		mount, err := s.stacks.workspace()
		if err != nil {
			return err
		}
		return errors.Join(frame.Write(control, report{}), sendFiles(control, []*os.File{mount}))
	case r.Refresh == nil:
		return s.serveDial(control, r)
	}
	if err := s.stacks.refresh(*r.Refresh); err != nil {
		return err
	}
	return frame.Write(control, report{})
}

func (s *spawner) serveExec(control *os.File, r request) error {
	streams, outer, err := Job{Terminal: r.Terminal}.streams()
	if err != nil {
		return err
	}
	if err := errors.Join(frame.Write(control, report{}), sendFiles(control, outer)); err != nil {
		closeAll(streams)
		return err
	}
	p := &processGroup{}
	go func() {
		p.relaySignals(control)
		p.signal(syscall.SIGHUP)
	}()
	last := newReport(s.run(p, r.Program, streams))
	last.Alone = isAlone()
	closeAll(streams)
	return frame.Write(control, last)
}

// isAlone reports whether Init is the sandbox's only process.
func isAlone() bool { return errors.Is(unix.Kill(-1, 0), unix.ESRCH) }

func (s *spawner) serveDial(control *os.File, r request) error {
	hosts := []netip.Addr{r.Host}
	if !r.Host.IsValid() { // a server that was told "localhost" may listen on IPv6 alone
		hosts = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	}
	for _, host := range hosts {
		if socket, err := s.connect(host, int(r.Port)); err == nil {
			return errors.Join(frame.Write(control, report{}), sendFiles(control, []*os.File{socket}))
		}
	}
	return fmt.Errorf("nothing in the run accepts connections on port %d", r.Port)
}

// connect makes its socket on the confined thread, which has the job's network, and waits on another.
func (s *spawner) connect(host netip.Addr, port int) (*os.File, error) {
	var fd int
	var address unix.Sockaddr = &unix.SockaddrInet6{Port: port, Addr: host.As16()}
	family := unix.AF_INET6
	if host.Is4() {
		address, family = &unix.SockaddrInet4{Port: port, Addr: host.As4()}, unix.AF_INET
	}
	err := s.do(func() (err error) {
		fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	err = unix.Connect(fd, address)
	for deadline := time.Now().Add(dialTimeout); (errors.Is(err, unix.EINPROGRESS) || errors.Is(err, unix.EALREADY)) && time.Now().Before(deadline); {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, 100) // Connect gives the outcome
		err = unix.Connect(fd, address)
	}
	if err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "connection"), nil
}
