package harness

import (
	"fmt"
	"os"
)

// HelperVariable makes the test binary run one of the Helpers, such as a fake guest,
// instead of its tests. The binary is on the PATH as qubicle.test.
const HelperVariable = "QUBICLE_TEST_HELPER"

// Helpers holds the helper programs of a test package, by name. Add to it in init.
var Helpers = map[string]func(args []string) error{}

func runHelper(name string) int {
	if err := Helpers[name](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
