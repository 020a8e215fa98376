package client

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/split-ssh/vault"
)

// The names under which qubicle acts as git's gpg.ssh.program and gpg.program.
const (
	SSHProgram = "qubicle-ssh-keygen"
	GPGProgram = "qubicle-gpg"
)

// Dialer opens a stream of the kind vault.StreamObject.
type Dialer func() (io.ReadWriteCloser, error)

// Programs has the implementation of each of those names.
var Programs = map[string]func(Dialer, []string) error{SSHProgram: SSHKeygen, GPGProgram: GPG}

// DialAgent opens such a stream through the socket of an agent of ours.
func DialAgent(socket string) (io.ReadWriteCloser, error) {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		_, err = conn.Write([]byte{vault.StreamObject})
	}
	return conn, err
}

func sign(dial Dialer, request vault.ObjectRequest) (reply vault.ObjectReply, err error) {
	if len(request.Object) > vault.MaxMessage {
		return reply, fmt.Errorf("the object is over %d KiB, too large for the vault", vault.MaxMessage>>10)
	}
	conn, err := dial()
	if err != nil {
		return reply, err
	}
	defer conn.Close()
	if frame.Write(conn, request) != nil || frame.Read(conn, vault.MaxMessage, &reply) != nil {
		return reply, errors.New("the vault could not be reached, or hung up")
	}
	if reply.Signature == "" {
		return reply, errors.New("the vault refused: " + untrusted.Text(reply.Refusal))
	}
	return reply, nil
}

// execProgram replaces this process with the real program, for everything other than signing.
func execProgram(program string, args []string) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return err
	}
	return syscall.Exec(path, append([]string{program}, args...), os.Environ())
}

// SSHKeygen takes "-Y sign -n git -f KEY [-U] FILE" and writes FILE.sig.
func SSHKeygen(dial Dialer, args []string) error {
	option := func(name string) string {
		if i := slices.Index(args, name); i >= 0 && i+1 < len(args) {
			return args[i+1]
		}
		return ""
	}
	if option("-Y") != "sign" || option("-n") != "git" {
		return execProgram("ssh-keygen", args)
	}
	var request vault.ObjectRequest
	for _, name := range []string{option("-f") + ".pub", option("-f")} { // user.signingKey may name the private half
		text, _ := os.ReadFile(name)
		if key, _, _, _, err := ssh.ParseAuthorizedKey(text); err == nil {
			request.Blob = key.Marshal()
		}
	}
	if request.Blob == nil {
		return failure.Hint(fmt.Errorf("%s holds no public key", untrusted.Name(option("-f"))),
			`set user.signingKey to "key::" and a line of ssh-add -L`)
	}
	file := args[len(args)-1]
	var err error
	request.Object, err = os.ReadFile(file)
	if err != nil {
		return err
	}
	reply, err := sign(dial, request)
	if err != nil {
		return err
	}
	return os.WriteFile(file+".sig", []byte(reply.Signature), 0o600)
}

// GPG takes "--status-fd=2 -bsau KEY", and signs stdin to stdout.
func GPG(dial Dialer, args []string) error {
	if len(args) != 3 || args[0] != "--status-fd=2" || args[1] != "-bsau" {
		return execProgram("gpg", args)
	}
	object, err := io.ReadAll(io.LimitReader(os.Stdin, vault.MaxMessage+1))
	if err != nil {
		return err
	}
	reply, err := sign(dial, vault.ObjectRequest{Signer: args[2], Object: object})
	if err != nil {
		// Git 2.39 does not show a signing program's stderr, so write to git's own stderr.
		if gitStderr, openErr := os.OpenFile(fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY, 0); openErr == nil {
			defer gitStderr.Close()
			failure.Print(gitStderr, GPGProgram, err.Error())
			return failure.WithStatus(failure.Status(err, 1), nil)
		}
		return err
	}
	fmt.Fprintf(os.Stderr, "\n%s\n", untrusted.Line(strings.TrimSpace(reply.Status)))
	_, err = fmt.Print(reply.Signature)
	return err
}
