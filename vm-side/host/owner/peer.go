package owner

import (
	"net"

	"golang.org/x/sys/unix"
)

// Peer returns the process and the user at the other end of conn, or nil if the kernel does not say.
func Peer(conn *net.UnixConn) (peer *unix.Ucred) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only without calling us
			if found, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				peer = found
			}
		})
	}
	return peer
}
