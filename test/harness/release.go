package harness

import (
	"fmt"
	"path/filepath"
	"testing"
)

// ReleasedCommit is the first release. Every later one must work with its programs and its files.
const ReleasedCommit = "be62c1a5d7436c277fd377866df5c8717dd08277"

// MainWithRelease is like Main, and also builds the programs of ReleasedCommit.
func MainWithRelease(m *testing.M) { run(m, buildRelease) }

// Released returns the path of qubicle, qubicle-vault or qubicle-dom0 as released.
// The package must use MainWithRelease.
func Released(program string) string { return filepath.Join(Stage, "released", program) }

// Current returns the path of a program that was built from the checkout.
func Current(program string) string { return filepath.Join(Stage, "bin", program) }

func buildRelease(root string) error {
	if err := shell(root, `git cat-file -e "$1^{tree}"`, ReleasedCommit); err != nil {
		return fmt.Errorf("the checkout's history lacks the released commit %s: %w\n"+
			"hint: use a full clone; git fetch --unshallow completes a shallow one", ReleasedCommit, err)
	}
	err := shell(root, `mkdir "$2"; git archive -o "$2/source.tar" "$1"; cd "$2"; tar -xf source.tar
		CGO_ENABLED=0 go build -buildvcs=false -trimpath -o "$3/" ./vm-side/qubicle ./split-ssh/qubicle-vault ./dom0/qubicle-dom0`,
		ReleasedCommit, filepath.Join(Stage, "released-src"), Released(""))
	if err != nil {
		return fmt.Errorf("cannot build the released commit %s: %w", ReleasedCommit, err)
	}
	return nil
}
