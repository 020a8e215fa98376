// Package socket reaches Unix sockets whose paths may be too long for an address.
package socket

import (
	"fmt"
	"os"
	"path/filepath"
)

// At calls use, which dials or listens, with a short address for the socket at path.
// The address goes through a descriptor of the folder, and is valid only during the call.
func At[T any](path string, use func(network, address string) (T, error)) (T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		var none T
		return none, err
	}
	defer dir.Close()
	return use("unix", fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path)))
}
