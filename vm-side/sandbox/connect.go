package sandbox

import (
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Docker passes no descriptor into a container, so the control socket travels over one that is mounted.

// ConnectCommand is the argument that makes this program call Connect.
const ConnectCommand = "_control"

// ConnectSocket is where Connect finds the listener of StartThrough.
const ConnectSocket = "/.qubicle/control"

// Connect fetches the control socket, and then becomes the program in its arguments.
func Connect() error {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: ConnectSocket})
	if err != nil {
		return err
	}
	files, _, err := receiveFiles(conn, 1)
	if err != nil {
		return err
	}
	fd := int(files[0].Fd())
	if err := unix.SetNonblock(fd, false); err != nil {
		return err
	}
	if err := unix.Dup3(fd, controlFD, 0); err != nil { // conn was opened first, so fd is another
		return err
	}
	return syscall.Exec(os.Args[2], os.Args[2:], os.Environ())
}

// sendToFirstCaller gives up when exited is closed. Reading the control socket then reports the failure.
func sendToFirstCaller(listener *net.UnixListener, control *os.File, exited <-chan struct{}) {
	go func() {
		<-exited
		listener.Close()
	}()
	if conn, err := listener.AcceptUnix(); err == nil {
		_ = sendOpenFiles(conn, []*os.File{control})
		conn.Close()
	}
}
