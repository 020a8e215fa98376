package sandbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A job's traffic to other machines is redirected to two sockets, for programs that know nothing
// of proxies. The job still has no device but loopback.

// BridgedResolver is the name server for a job's containers. It starts with the same byte as the
// addresses that it gives, and a container's packets to those are redirected.
var BridgedResolver = netip.MustParseAddr("198.18.0.0")

const loopbackIndex = 1

const cannotRedirect = "programs that ignore proxy variables have no network in this run"

// ownNetwork gives the calling thread a network namespace that it may configure. That of
// bubblewrap belongs to a user namespace above ours.
func ownNetwork() error {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return err
	}
	return LoopbackUp()
}

// LoopbackUp brings up the loopback device of the calling thread's network.
func LoopbackUp() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	loopback, _ := unix.NewIfreq("lo") // the name is short enough
	loopback.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, loopback)
}

// redirectSockets returns the two sockets of Process.Redirected, and their ports.
// The kernel may choose a port that the job is yet to listen on, and then has to choose again.
func (job Job) redirectSockets() (files []*os.File, tcpPort, udpPort int, err error) {
	for {
		files, tcpPort, udpPort, err = bindRedirected(job.Bridged)
		suffix := fmt.Sprint(":", tcpPort)
		if err != nil || !slices.ContainsFunc(job.Listen, func(address string) bool { return strings.HasSuffix(address, suffix) }) {
			return files, tcpPort, udpPort, err
		}
		closeAll(files)
	}
}

func bindRedirected(bridged bool) (files []*os.File, tcpPort, udpPort int, err error) {
	ports, host := [2]int{}, [4]byte{127, 0, 0, 1}
	if bridged { // a packet from a container is redirected to the address of its bridge
		host = [4]byte{}
	}
	for i, kind := range []int{unix.SOCK_STREAM, unix.SOCK_DGRAM} {
		fd, err := unix.Socket(unix.AF_INET, kind|unix.SOCK_CLOEXEC, 0)
		if err == nil {
			err = unix.Bind(fd, &unix.SockaddrInet4{Addr: host})
		}
		if err == nil && kind == unix.SOCK_STREAM {
			err = unix.Listen(fd, unix.SOMAXCONN)
		}
		if err != nil {
			return nil, 0, 0, err
		}
		address, err := unix.Getsockname(fd)
		if err != nil {
			return nil, 0, 0, err
		}
		files, ports[i] = append(files, os.NewFile(uintptr(fd), "redirected")), address.(*unix.SockaddrInet4).Port
	}
	return files, ports[0], ports[1], nil
}

// redirect makes the rules and the route. Its netlink sockets stay open, because the kernel
// makes the one that closes after a change of rules wait for other processors.
func redirect(tcpPort, udpPort int, bridged bool) error {
	rules, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return fmt.Errorf("nftables: %w", err)
	}
	keptOpen = rules
	table := rules.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "qubicle"})
	equals := func(load expr.Any, data ...byte) []expr.Any {
		return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data}}
	}
	const destinationAddress, destinationPort = 16, 2 // offsets in the headers
	firstByte := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationAddress, Len: 1}
	port := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: destinationPort, Len: 2}
	addChain := func(name string, hook *nftables.ChainHook, match []expr.Any) {
		chain := rules.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: nftables.ChainPriorityNATDest})
		add := func(protocol byte, test []expr.Any, to int) {
			rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: slices.Concat(
				match, equals(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, protocol), test,
				[]expr.Any{&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(uint16(to))}, &expr.Redir{RegisterProtoMin: 1}},
			)})
		}
		add(unix.IPPROTO_TCP, []expr.Any{firstByte, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: []byte{127}}}, tcpPort)
		add(unix.IPPROTO_UDP, equals(port, 0, 53), udpPort)
	}
	// What has a route to a bridge is for one of the job's containers.
	addChain("output", nftables.ChainHookOutput, equals(&expr.Meta{Key: expr.MetaKeyOIF, Register: 1}, binaryutil.NativeEndian.PutUint32(loopbackIndex)...))
	if bridged {
		addChain("containers", nftables.ChainHookPrerouting, equals(firstByte, BridgedResolver.As4()[0]))
	}
	if err := rules.Flush(); err != nil {
		return fmt.Errorf("nftables: %w", err)
	}
	if err := addDefaultRoute(); err != nil {
		return fmt.Errorf("cannot add a route: %w", err)
	}
	return nil
}

// keptOpen keeps the garbage collector from closing a socket.
var keptOpen any //nolint:unused // it is only there to be reachable

// addDefaultRoute does what "ip route add default dev lo src 127.0.0.1" does.
func addDefaultRoute() error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	attributes := netlink.NewAttributeEncoder()
	attributes.Uint32(unix.RTA_OIF, loopbackIndex)
	attributes.Bytes(unix.RTA_PREFSRC, []byte{127, 0, 0, 1})
	encoded, err := attributes.Encode()
	if err != nil {
		return err
	}
	route, _ := binary.Append(nil, binary.NativeEndian, unix.RtMsg{ // it has a fixed size
		Family: unix.AF_INET, Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST,
	})
	_, err = conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_NEWROUTE, Flags: netlink.Request | netlink.Create | netlink.Acknowledge},
		Data:   append(route, encoded...),
	})
	return err
}

// replaceResolverFiles makes programs ask for each name as it was written, and ask for every name
// that is not local. The gateway's rules are about those names.
func replaceResolverFiles() error {
	hosts, _ := os.ReadFile("/etc/hosts") // it need not exist
	var local []byte
	for line := range bytes.Lines(hosts) {
		if fields := strings.Fields(string(line)); len(fields) > 0 && net.ParseIP(fields[0]).IsLoopback() {
			local = append(local, line...)
		}
	}
	return errors.Join(cover("/etc/hosts", local), cover("/etc/resolv.conf", []byte("nameserver 127.0.0.1\n")))
}

// cover mounts a file with this content on path, which may be a link to nowhere. A path that
// does not exist is left so.
func cover(path string, content []byte) error {
	target, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil // the defaults suit us
	}
	defer unix.Close(target)
	f, err := os.CreateTemp("/dev/shm", "")
	if err != nil {
		return err
	}
	defer f.Close()
	defer os.Remove(f.Name())
	if _, err := f.Write(content); err != nil {
		return err
	}
	if err := bind(int(f.Fd()), target); err != nil {
		return fmt.Errorf("cannot replace %s: %w", path, err)
	}
	return f.Chmod(0o644)
}
