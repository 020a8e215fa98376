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

// SigningPrograms are the names under which git calls us.
var SigningPrograms = map[string]func(client.Dialer, []string) error{
	client.SSHProgram: client.SSHKeygen,
	client.GPGProgram: client.GPG,
}

// ActAsSigningProgram uses the socket beside the program, as in a run, or the
// default one. Failing both, it makes a call of its own.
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
