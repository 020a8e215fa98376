package runproto

import "qubicle/internal/exact"

// VMAccount describes the user and environment of the guest in a microVM, and whether it
// boots from a disk and runs Podman.
type VMAccount struct {
	UID, GID     int
	Env          exact.List
	Disk, Podman bool
	// Root is set if the command is root in the machine, and so may install packages.
	Root bool
}

// VMBootCommand is the argument that makes this program call vminit.Boot.
const VMBootCommand = "_boot"

// VMImageArchive is the path of the container images that the guest loads, if the host
// shares any.
const VMImageArchive = "/.image.tar"

// VMAccountFile holds the VMAccount, at the top of the folder that the host shares.
const VMAccountFile = "/account.json"

// VMDiskSerial is the serial number of the empty disk that holds all that the guest writes.
const VMDiskSerial = "qubicle-work"

// VMBooted is the line that the machine's first program writes to its console.
const VMBooted = "the machine's kernel has started"
