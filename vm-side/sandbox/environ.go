package sandbox

import (
	"os"
	"slices"

	"qubicle/internal/process"
)

// DefaultPath is the PATH of a process that was given none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// UserPath is the PATH that this program was started with, which sandboxes get.
// The program's own PATH has lost the folders that a sandbox can write.
var UserPath = os.Getenv("PATH")

// LocalEnv returns the variables that describe this machine's account and programs.
func LocalEnv() []string {
	env := []string{"PATH=" + DefaultPath, "SHELL=/bin/sh"}
	if _, err := os.Stat("/bin/bash"); err == nil {
		env = append(env, "SHELL=/bin/bash")
	}
	if UserPath != "" {
		env = append(env, "PATH="+UserPath)
	}
	for _, name := range []string{"USER", "LOGNAME"} {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	return slices.Concat(env, process.EnvOnly(os.Environ(), localeVariables...), toolchainEnv())
}
