// Package programs finds the other programs of this installation.
package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// The programs that qubicle starts.
const (
	Guest   = "qubicle-guest"
	Gateway = "qubicle-gateway"
)

// Find returns the path of one of them. It looks only beside the running program, because
// PATH could lead to another release, or to a file that an agent wrote.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name))
	if err != nil {
		return "", failure.Hint(fmt.Errorf("%s is not installed beside %s", name, untrusted.Name(self)),
			"install the packages qubicle and qubicle-gateway, or copy the three programs into one folder")
	}
	return path, nil
}
