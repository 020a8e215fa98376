package launch

import (
	"context"
	"io"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// Services are a command's calls to the gateway and the vault.
type Services interface {
	// HasNetwork reports whether there is a gateway.
	HasNetwork() bool
	// ConfigureJob adds the variables, files and sockets through which programs find the services.
	ConfigureJob(job *sandbox.Job, site Site) error
	// Serve takes over the sockets that ConfigureJob asked for.
	Serve(ctx context.Context, process *sandbox.Process) error
}

// Site is what the settings of a command's programs depend on.
type Site struct {
	// Project is the workspace's top folder, and Dir is where the command starts.
	Project, Dir exact.String
	Sidecars     []string
	Needless     []string
	// Agent is set if the user has defined the command's agent.
	Agent *runproto.Agent
}

// Dialer calls the gateway or the vault, and greets it.
type Dialer func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error)

// bootTimeout is time for a gateway or vault that is halted to boot.
const bootTimeout = time.Minute

// DialQubes leaves it to dom0's policy which qubes answer.
func DialQubes(profile string) Dialer {
	return func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
		client, err := dial.Qube("@default", qrexec.Call{Service: service, Argument: profile})
		if err != nil {
			return nil, err
		}
		if err := client.Greet(ctx, version, bootTimeout); err != nil {
			client.Wait(0)
			return nil, err
		}
		return client, nil
	}
}

// DialCaller opens a stream for each call, to a caller that serves the gateway and the vault.
func DialCaller(link *mux.Session) Dialer {
	return func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
		kind := byte(runproto.StreamGateway)
		if service != runproto.ServiceStreams[kind] {
			kind = runproto.StreamVault
		}
		stream, err := mux.Open(ctx, link, kind)
		if err != nil {
			return nil, err
		}
		return stream, qrexec.Greet(stream, service, version)
	}
}

// ServiceDir holds the agent socket and the signing programs inside a sandbox.
const ServiceDir = "/tmp/.qubicle"
