package owner

import (
	"encoding/binary"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid of sock_diag(7). Ports and addresses are in network order.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// request is inet_diag_req_v2.
type request struct {
	Family, Protocol, _, _ uint8
	States                 uint32
	ID                     socketID
}

// socket is inet_diag_msg.
type socket struct {
	_          [4]uint8 // family, state and timer
	ID         socketID
	_          [3]uint32 // timer and queues
	UID, Inode uint32
}

// findSocket asks the kernel for the TCP socket with these two IPv4 ends. That may be an
// IPv6 socket with mapped addresses.
func findSocket(local, remote netip.AddrPort) (socket, error) {
	const loopbackIndex, anyCookie = 1, ^uint32(0)
	id := socketID{Interface: loopbackIndex, Cookie: [2]uint32{anyCookie, anyCookie}}
	binary.BigEndian.PutUint16(id.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(id.RemotePort[:], remote.Port())
	copy(id.Local[:], local.Addr().Unmap().AsSlice())
	copy(id.Remote[:], remote.Addr().Unmap().AsSlice())
	question, _ := binary.Append(nil, binary.NativeEndian, request{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, ID: id}) // it has a fixed size

	kernel, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, nil)
	if err != nil {
		return socket{}, err
	}
	defer kernel.Close()
	answers, err := kernel.Execute(netlink.Message{Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request}, Data: question})
	if err != nil {
		return socket{}, err
	}
	for _, answer := range answers {
		var found socket
		// If there is no such connection, the kernel answers with a listener on its local port.
		if _, err := binary.Decode(answer.Data, binary.NativeEndian, &found); err == nil && found.ID.RemotePort == id.RemotePort {
			return found, nil
		}
	}
	return socket{}, unix.ENOENT
}
