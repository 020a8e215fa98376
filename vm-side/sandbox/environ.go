package sandbox

import (
	"os"

	"qubicle/internal/process"
)

// DefaultPath is the PATH of a process that was given none.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// UserPath is the PATH that this program was started with, which sandboxes get.
// The program's own PATH has lost the folders that a sandbox can write.
var UserPath = os.Getenv("PATH")

// harmless are the variables that say how to talk to the person, and nothing else.
var harmless = []string{
	"TERM", "COLORTERM", "NO_COLOR", "TZ", "LANG", "LANGUAGE",
	"LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME",
}

// PassedEnv returns the harmless variables of this process.
func PassedEnv() []string { return process.EnvOnly(os.Environ(), harmless...) }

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
	return append(env, toolchainEnv()...)
}
