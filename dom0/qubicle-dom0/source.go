package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"

	"qubicle/dom0/qubesd"
	"qubicle/internal/failure"
	"qubicle/policy"
)

// policyFlags adds the flags that select where policy is. Call the result once they are parsed.
func policyFlags(flags *flag.FlagSet) func() policy.Loader {
	var l policy.Loader
	flags.Func("policy-dir", "read this `folder`, not "+policy.RuntimeDir+" and "+policy.Dir+"; may be repeated", func(dir string) error {
		l.Dirs = append(l.Dirs, dir)
		return nil
	})
	flags.StringVar(&l.Legacy, "legacy-dir", "", "the `folder` for !compat-4.0, in place of "+policy.LegacyDir)
	return func() policy.Loader {
		// A copy of a policy folder is still worth reading on a machine that is not dom0.
		if _, err := os.Stat(policy.LegacyDir); l.Legacy == "" && (l.Dirs == nil || err == nil) {
			l.Legacy = policy.LegacyDir
		}
		if l.Dirs == nil {
			l.Dirs = []string{policy.RuntimeDir, policy.Dir}
		}
		return l
	}
}

func load(l policy.Loader) (*policy.Policy, error) {
	p, err := l.Load()
	if err != nil {
		return nil, failure.Hint(err, "fix this first: while its policy does not load, qrexec refuses every call")
	}
	return p, nil
}

func systemFlag(flags *flag.FlagSet) *string {
	return flags.String("system-info", "", "take the qubes from this `file`, a copy of qubesd's internal.GetSystemInfo")
}

// readSystem asks qubesd unless there is a file.
func readSystem(file string) (policy.System, error) {
	if file == "" {
		return qubesd.System()
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	// As saved from qubesd-query, it begins with the status.
	system, err := policy.ParseSystem(bytes.TrimPrefix(data, []byte("0\x00")))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return system, nil
}
