package runproto

import "qubicle/internal/exact"

// VMAccount says as whom the guest runs, and on what.
type VMAccount struct {
	UID, GID     int
	Env          exact.List
	Disk, Podman bool
}

// VMBootCommand is the argument that makes this program call Boot.
const VMBootCommand = "_boot"

// VMImageArchive is where the guest finds a container image to load, if it is shown one.
const VMImageArchive = "/.image.tar"

// VMAccountFile holds the VMAccount, at the top of the folder that the host shares.
const VMAccountFile = "/account.json"
