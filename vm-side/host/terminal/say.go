package terminal

import (
	"fmt"
	"os"

	"qubicle/internal/failure"
)

// Say prints a message of ours. Stdout belongs to the agent and to listings.
func Say(format string, args ...any) {
	failure.Print(os.Stderr, "qubicle", fmt.Sprintf(format, args...))
}
