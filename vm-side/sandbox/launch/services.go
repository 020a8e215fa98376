package launch

import (
	"context"
	"errors"
	"io"
	"time"

	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/sandbox"
)

// Services are a command's calls to the gateway and the vault.
type Services interface {
	// ConfigureJob adds the variables, files and sockets through which programs find the services.
	ConfigureJob(job *sandbox.Job, target Target, agent *runproto.Agent) error
	// WithoutVault returns services for another command, which share the call to the gateway.
	WithoutVault() Services
	// Signs reports whether git can have the vault sign commits, and tags.
	Signs() (commits, tags bool)
	// Serve serves the sockets that ConfigureJob asked for, until Close.
	Serve(ctx context.Context, process *sandbox.Process)
	// HasNetwork reports whether there is a gateway.
	HasNetwork() bool
	// Remotes returns git's configuration for those of the remotes that the gateway has rules for.
	Remotes(remotes []runproto.Remote) (settings []string)
	// Usage returns the gateway's report, once the command has ended.
	Usage() usage.Report
	// Denied returns the destinations that the gateway refused.
	Denied() []string
	// Close ends both calls, and every grant with them.
	Close()
}

// Connector makes both calls. It reports through say what the command will lack.
type Connector func(ctx context.Context, dial Dialer, say func(string)) Services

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

// ErrNotConfigured is a Dialer's way of saying that there is no such service, and
// that nobody expects one.
var ErrNotConfigured = errors.New("not configured")

// ServiceDir holds the agent socket and the signing programs inside a sandbox.
const ServiceDir = "/tmp/.qubicle"
