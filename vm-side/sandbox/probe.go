package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
)

// Probe gives the job the variables that the user's shell sets when it starts, as a dev container's userEnvProbe does.
type Probe struct {
	// Flags say whether it is a login shell, an interactive one, or both.
	Flags []string `json:"flags"`
	// Fixed has the variables that it cannot change.
	Fixed exact.List `json:"fixed,omitempty"`
}

const probeTimeout = 20 * time.Second

// probe only reports a failure, since the command may not need the variables.
func (s *spawner) probe(p Probe, stderr io.Writer) {
	const file = "/tmp/.qubicle-probe"
	shell := "/bin/sh"
	_ = s.do(func() error {
		uid, _ := s.ids()
		if user := readTable(passwdFile).find(uid); len(user) > shellField && strings.HasSuffix(user[shellField], "sh") && fsutil.Exists(user[shellField]) {
			shell = user[shellField]
		}
		return nil
	})
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return
	}
	defer null.Close()
	group := &processGroup{}
	defer time.AfterFunc(probeTimeout, func() { group.signal(syscall.SIGKILL) }).Stop()
	argv := slices.Concat([]string{shell}, p.Flags, []string{"-c", "cat /proc/self/environ >" + file})
	status, err := s.run(group, Program{Argv: argv}, []*os.File{null, null, null})
	if status == 0 && err == nil {
		err = s.do(func() error {
			defer os.Remove(file)
			f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
			if err != nil {
				return err
			}
			defer f.Close()
			text, err := io.ReadAll(io.LimitReader(f, maxJob))
			env := slices.DeleteFunc(strings.Split(string(text), "\x00"), func(entry string) bool { return strings.Index(entry, "=") < 1 })
			return errors.Join(err, s.adopt(process.EnvWithout(env, slices.Concat(p.Fixed, []string{"PWD", "OLDPWD", "SHLVL", "_"})...)))
		})
	}
	if status != 0 || err != nil {
		fmt.Fprintf(stderr, "qubicle: %s gave no variables (status %d); userEnvProbe in devcontainer.json chooses that shell's flags\n", untrusted.Shell(argv[:len(argv)-2]...), status)
	}
}

// adopt makes settings of the variables that the shell has changed. PATH loses nothing, though /etc/profile replaces it.
func (s *spawner) adopt(env []string) error {
	before, path := os.Environ(), filepath.SplitList(os.Getenv("PATH"))
	env = slices.DeleteFunc(env, func(entry string) bool { return slices.Contains(before, entry) })
	for _, entry := range before {
		if name, _, _ := strings.Cut(entry, "="); isLocale(name) && len(process.EnvOnly(env, "LANG", "LC_ALL")) > 0 && !slices.Contains(s.settings, entry) {
			os.Unsetenv(name)
		}
	}
	s.settings = append(s.settings, env...)
	err := setEnv(env)
	probed := filepath.SplitList(os.Getenv("PATH"))
	lost := slices.DeleteFunc(path, func(dir string) bool { return slices.Contains(probed, dir) })
	return errors.Join(err, os.Setenv("PATH", strings.Join(append(lost, probed...), ":")))
}
