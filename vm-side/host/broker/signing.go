package broker

import (
	"cmp"
	"context"
	"io"
	"net"
	"os"
	"path/filepath"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/sandbox/launch"
)

// SigningPrograms maps the names under which git runs this program to their
// implementations.
var SigningPrograms = map[string]func(client.Dialer, []string) error{
	client.SSHProgram: client.SSHKeygen,
	client.GPGProgram: client.GPG,
}

// ActAsSigningProgram runs one of the SigningPrograms and returns its exit status. Inside
// a run it uses the agent socket next to the program, and elsewhere the default socket. If
// it cannot connect, it calls the vault directly.
func ActAsSigningProgram(program string) int {
	err := SigningPrograms[program](func() (io.ReadWriteCloser, error) {
		socket := DefaultAgentSocket()
		if filepath.Dir(os.Args[0]) == launch.ServiceDir {
			socket = filepath.Join(launch.ServiceDir, client.SocketName)
		}
		if conn, err := net.Dial("unix", socket); err == nil {
			_, err = conn.Write([]byte{vault.StreamObject})
			return conn, err
		}
		connect, err := VaultConnector(cmp.Or(os.Getenv("QUBICLE_PROFILE"), config.DefaultProfile), "")
		if err != nil {
			return nil, err
		}
		link, err := connect(context.Background())
		if err != nil {
			return nil, err
		}
		return mux.Open(context.Background(), link.Session, vault.StreamObject)
	}, os.Args[1:])
	if err != nil {
		failure.Print(os.Stderr, program, err.Error())
	}
	return failure.Status(err, 1)
}
