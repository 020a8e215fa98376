package sandbox

import (
	"cmp"
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// SocketPair returns two connected sockets. Closing either interrupts a read of it.
func SocketPair(kind int) (a, b *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), nil
}

// peerIsGone reports whether err means that the other end of a socket has been closed.
func peerIsGone(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET)
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// sendFiles passes files over a socket, and closes them.
func sendFiles(socket *os.File, files []*os.File) error {
	defer closeAll(files)
	return sendOpenFiles(socket, files)
}

func sendOpenFiles(socket syscall.Conn, files []*os.File) error {
	fds := make([]int, len(files))
	for i, f := range files {
		fds[i] = int(f.Fd())
	}
	return whenReady(socket, syscall.RawConn.Write, func(fd int) error {
		return unix.Sendmsg(fd, []byte{0}, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
	})
}

// whenReady makes a system call on a socket, which may be a blocking one, until the call is neither
// interrupted nor too early. Unlike Linux, gVisor does not restart recvmsg after a signal.
func whenReady(socket syscall.Conn, wait func(syscall.RawConn, func(uintptr) bool) error, call func(fd int) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := wait(raw, func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}

// receiveFiles takes exactly count descriptors from a socket. If the socket has
// SO_PASSCRED, it also returns the sender's process ID as the kernel gives it.
func receiveFiles(socket syscall.Conn, count int) (files []*os.File, sender int, err error) {
	ancillary := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgSpace(4*count))
	var length int
	err = whenReady(socket, syscall.RawConn.Read, func(fd int) (err error) {
		_, length, _, _, err = unix.Recvmsg(fd, make([]byte, 1), ancillary, unix.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(ancillary[:length]) // the count below catches a bad one
	for _, message := range messages {
		if credentials, err := unix.ParseUnixCredentials(&message); err == nil {
			sender = int(credentials.Pid)
		}
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			_ = unix.SetNonblock(fd, true) // so that Close interrupts a read
			files = append(files, os.NewFile(uintptr(fd), "job"))
		}
	}
	if len(files) != count {
		closeAll(files)
		return nil, 0, io.ErrUnexpectedEOF
	}
	return files, sender, nil
}
