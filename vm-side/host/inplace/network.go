package inplace

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/private"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// replyTimeout bounds the wait for a process that the command may have taken over.
const replyTimeout = 10 * time.Second

// Network implements launch.Services with a process of qubicle-guest.
type Network struct {
	// connected waits until the calls have been made, and returns the first reply.
	connected func() (launch.NetworkReply, error)
	// broker is nil if the gateway and the vault are other qubes.
	broker *broker.Broker

	child   *dial.Client
	control *os.File
	asking  sync.Mutex
	replies chan launch.NetworkReply
	// serving is set from Serve until Close.
	serving atomic.Bool
}

// startNetwork makes the calls while the sandbox is being prepared. Close must follow.
func startNetwork(ctx context.Context, o Options, agentAPIs []string) (*Network, error) {
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return nil, err
	}
	control, theirs, err := sandbox.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	n := &Network{control: control, replies: make(chan launch.NetworkReply, 1)}
	cmd := exec.Command(guest, launch.NetworkCommand)
	cmd.Dir, cmd.Env, cmd.ExtraFiles = "/", private.WithoutKeys(os.Environ()), []*os.File{theirs}
	n.child, err = dial.Child(cmd, qrexec.Call{})
	if err != nil {
		return nil, err
	}
	n.child.Name = "the sandbox's proxy"
	go func() {
		n.readReplies(o.Person.Say)
		if err := errors.New("the sandbox's proxy has died"); n.serving.Load() && o.OnNoNetwork != nil {
			o.OnNoNetwork(err)
		} else if n.serving.Load() {
			o.Person.Say("%v, so the command has no network", err)
		}
	}()
	n.connected = sync.OnceValues(func() (launch.NetworkReply, error) { return n.connect(ctx, o, agentAPIs) })
	go func() { _, _ = n.connected() }() // it keeps its result
	return n, nil
}

func (n *Network) connect(ctx context.Context, o Options, agentAPIs []string) (_ launch.NetworkReply, err error) {
	gateway, hasVault := o.Profile.Gateway, len(o.Profile.Vault.Rules) > 0
	// A qube that has rules of its own is its own gateway and vault.
	if backend.Choose(o.Profile).OtherQubes && len(gateway.Allow)+len(gateway.API)+len(gateway.Git)+len(gateway.Registry) == 0 && !hasVault {
		return n.ask(launch.NetworkRequest{Profile: o.Profile.Name}, nil)
	}
	n.broker, err = broker.New(ctx, broker.Caller{Profile: o.Profile, Client: o.Client, Source: o.Project.Root, Log: o.Log, Person: o.Person}, agentAPIs)
	if err != nil {
		return launch.NetworkReply{}, err
	}
	link, err := mux.Caller(n.child)
	if err != nil {
		return launch.NetworkReply{}, err
	}
	go mux.Serve(link, func() {}, func(stream *mux.Stream) {
		if untrustedKind, err := mux.Kind(stream); err != nil || !n.broker.Serve(ctx, untrustedKind, stream) {
			_ = stream.Reset()
		}
	})
	return n.ask(launch.NetworkRequest{NoVault: !hasVault}, nil)
}

func (n *Network) readReplies(say func(format string, args ...any)) {
	defer close(n.replies)
	for {
		var untrustedReply launch.NetworkReply
		if frame.Read(n.control, runproto.MaxRequest, &untrustedReply) != nil {
			return
		}
		if untrustedReply.Notice != "" {
			say("%s", untrusted.Text(untrusted.Clip(untrustedReply.Notice, 4000)))
		} else {
			n.replies <- untrustedReply
		}
	}
}

// ask sends a request, and then the sockets of process unless that is nil.
func (n *Network) ask(request launch.NetworkRequest, process *sandbox.Process) (launch.NetworkReply, error) {
	n.asking.Lock()
	defer n.asking.Unlock()
	// A failed write means that the process has gone, and then no reply comes.
	if frame.Write(n.control, request) == nil && process != nil {
		_ = process.HandOverNetwork(n.control)
	}
	untrustedReply, answered := <-n.replies
	if !answered {
		return untrustedReply, failure.Hint(n.child.Explain(), "qubicle doctor checks that the programs are of one release")
	} else if untrustedReply.Problem != "" {
		return untrustedReply, errors.New(untrusted.Text(untrustedReply.Problem))
	}
	return untrustedReply, nil
}

// HasNetwork implements launch.Services. ConfigureJob reports an error.
func (n *Network) HasNetwork() bool {
	first, _ := n.connected()
	return first.HasNetwork
}

// Signs reports whether git can have the vault sign commits, and tags.
func (n *Network) Signs() (commits, tags bool) {
	first, _ := n.connected()
	return first.SignsCommits, first.SignsTags
}

// ConfigureJob implements launch.Services. The reply can be trusted, because no command has run yet.
func (n *Network) ConfigureJob(job *sandbox.Job, site launch.Site) error {
	if _, err := n.connected(); err != nil {
		return err
	}
	reply, err := n.ask(launch.NetworkRequest{Job: job, Site: site}, nil)
	if err == nil {
		job.Env, job.Files, job.Listen, job.Proxied = reply.Job.Env, reply.Job.Files, reply.Job.Listen, reply.Job.Proxied
	}
	return err
}

// Serve implements launch.Services.
func (n *Network) Serve(_ context.Context, process *sandbox.Process) error {
	_, err := n.ask(launch.NetworkRequest{Serve: true}, process)
	n.serving.Store(err == nil)
	return err
}

// Denied returns the destinations that the gateway has refused so far.
func (n *Network) Denied() []string {
	if _, err := n.connected(); err != nil {
		return nil
	}
	defer time.AfterFunc(replyTimeout, func() { n.control.Close() }).Stop()
	untrustedReply, _ := n.ask(launch.NetworkRequest{}, nil) // a process that has gone has none to report
	return broker.CheckDenied(untrustedReply.Denied)
}

// Close ends both calls, and every grant with them.
func (n *Network) Close() {
	_, _ = n.connected() // which sets the broker
	n.serving.Store(false)
	n.control.Close()
	n.child.Close()
	n.broker.Close()
}
