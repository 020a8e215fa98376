package network

import (
	"context"
	"io"
	"os"
	"sync"
	"syscall"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// ServeApart is the process that launch.NetworkCommand starts. It returns when its caller has gone.
func ServeApart() error {
	ctx, control := context.Background(), os.NewFile(3, "control")
	syscall.CloseOnExec(3)
	var sending sync.Mutex
	send := func(reply launch.NetworkReply) {
		sending.Lock()
		defer sending.Unlock()
		_ = frame.Write(control, reply) // the next read notices a caller that has gone
	}
	var request launch.NetworkRequest
	if err := frame.Read(control, runproto.MaxRequest, &request); err != nil {
		return err
	}
	dial, err := dialerFor(request)
	if err != nil {
		return err
	}
	n := Connect(ctx, dial, func(text string) { send(launch.NetworkReply{Notice: text}) })
	defer n.Close()
	for job := new(sandbox.Job); ; {
		reply := launch.NetworkReply{HasNetwork: n.HasNetwork(), Denied: n.Denied(), Job: request.Job}
		reply.SignsCommits, reply.SignsTags = n.Signs()
		if request.Job != nil {
			job = request.Job
			if err := n.ConfigureJob(job, request.Site); err != nil {
				reply.Problem = err.Error()
			}
		}
		if request.Serve {
			process, err := sandbox.TakeOverNetwork(control, *job)
			if err != nil {
				return err
			}
			if err := n.Serve(ctx, process); err != nil {
				return err
			}
		}
		send(reply)
		request = launch.NetworkRequest{}
		if frame.Read(control, runproto.MaxRequest, &request) != nil {
			return nil
		}
	}
}

func dialerFor(request launch.NetworkRequest) (launch.Dialer, error) {
	if request.Profile != "" {
		return launch.DialQubes(request.Profile), nil
	}
	conn, err := qrexec.Stdio()
	if err != nil {
		return nil, err
	}
	link, err := mux.Service(conn)
	return func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
		if request.NoVault && service == vault.SignService.Name {
			return nil, errNoVault
		}
		return launch.DialCaller(link)(ctx, service, version)
	}, err
}
