package inplace

import (
	"errors"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// relayPipe shows a command the pipe on our stdin, and takes from that only what the
// command has read, so that a shell that reads the same pipe keeps the rest. The
// pipe itself cannot be handed over: through /proc the command could open it for
// writing, and type into that shell. It returns when either pipe has ended.
func relayPipe(to *os.File) {
	defer to.Close()
	const from = 0
	fd, page := int(to.Fd()), make([]byte, os.Getpagesize())
	// With room for one page, "writable" means "read to the end".
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, len(page)); err != nil {
		return
	}
	// await reports whether the command can still read.
	await := func(fds ...unix.PollFd) bool {
		for {
			if _, err := unix.Poll(fds, -1); !errors.Is(err, unix.EINTR) {
				return err == nil && fds[0].Revents&unix.POLLERR == 0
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
			_, _ = unix.Read(from, page[:taken]) // they are there: we have just copied them
		}
	}
}

// relayFile copies the regular file on our stdin to a command, and leaves the file's
// offset after what the command has read. A shell loop that reads the same file then
// keeps the rest. It returns when the command has read all, or has ended.
func relayFile(to *os.File) {
	defer to.Close()
	start, err := os.Stdin.Seek(0, io.SeekCurrent)
	if err != nil {
		return
	}
	written, _ := io.Copy(struct{ io.Writer }{to}, io.NewSectionReader(os.Stdin, start, math.MaxInt64-start)) // it need not read it all
	fd := int(to.Fd())
	for wait := 0; ; wait = min(wait+1, 100) { // in milliseconds
		events := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(events, wait) // or until the command has closed its end
		unread, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		if err != nil || unread == 0 || events[0].Revents&unix.POLLERR != 0 {
			_, _ = os.Stdin.Seek(start+written-int64(unread), io.SeekStart)
			return
		}
	}
}
