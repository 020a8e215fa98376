package inplace

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// relayPipe copies the pipe on stdin to a command, but consumes only the bytes that the
// command has read, so a shell that reads the same pipe gets the rest. The command must
// not get the pipe itself: through /proc it could open the pipe for writing and send input
// to that shell. relayPipe returns when either pipe is closed, or the pipe ended is.
func relayPipe(to *os.File, ended int) {
	defer to.Close()
	const from = 0
	fd, page := int(to.Fd()), make([]byte, os.Getpagesize())
	// When the pipe holds one page, it is writable only after the command has emptied it.
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, len(page)); err != nil {
		return
	}
	// await reports whether the command can still read.
	await := func(fds ...unix.PollFd) bool {
		for fds := append(fds, unix.PollFd{Fd: int32(ended)}); ; {
			if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
				return err == nil && fds[0].Revents&unix.POLLERR == 0 && fds[len(fds)-1].Revents == 0
			}
		}
	}
	for open := true; open && await(unix.PollFd{Fd: int32(fd)}, unix.PollFd{Fd: from, Events: unix.POLLIN}); {
		shown, err := unix.Tee(from, fd, len(page), unix.SPLICE_F_NONBLOCK)
		if err == nil && shown == 0 || err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			return
		}
		open = await(unix.PollFd{Fd: int32(fd), Events: unix.POLLOUT})
		unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		if taken := int(shown) - unread; err == nil && taken > 0 {
			_, _ = unix.Read(from, page[:taken]) // this cannot block, because tee has just copied these bytes
		}
	}
}

// relayFile copies the regular file on our stdin to a command, and leaves the file's
// offset after what the command has read. A shell loop that reads the same file then
// keeps the rest. It returns when the command has read all, or has ended.
func relayFile(to *os.File, ended int) {
	defer to.Close()
	start, err := os.Stdin.Seek(0, io.SeekCurrent)
	if err != nil {
		return
	}
	fd, buffer := int(to.Fd()), make([]byte, 64<<10)
	_ = unix.SetNonblock(fd, true) // it is a pipe
	// await reports whether the command can still read.
	await := func(events int16, milliseconds int) bool {
		fds := []unix.PollFd{{Fd: int32(fd), Events: events}, {Fd: int32(ended)}}
		_, _ = unix.Poll(fds, milliseconds) // the caller tries again
		return fds[0].Revents&unix.POLLERR == 0 && fds[1].Revents == 0
	}
	written, open := int64(0), true
	for open {
		n, _ := os.Stdin.ReadAt(buffer, start+written)
		if n == 0 {
			break
		}
		n, _ = unix.Write(fd, buffer[:n]) // await tells a full pipe from a closed one
		written, open = written+int64(max(n, 0)), await(unix.POLLOUT, -1)
	}
	for wait := 0; ; wait = min(wait+1, 100) {
		open = open && await(0, wait)
		if unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ); err != nil || unread == 0 || !open {
			_, _ = os.Stdin.Seek(start+written-int64(unread), io.SeekStart)
			return
		}
	}
}
