package test

import (
	"fmt"
	"os"
)

// roleVariable makes the test binary play a part, such as a hostile guest, in
// place of running tests.
const roleVariable = "QUBICLE_TEST_ROLE"

var roles = map[string]func(args []string) error{}

func play(role string) int {
	if err := roles[role](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
