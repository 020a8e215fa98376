package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/qrexec-services/runproto"
)

// Engine is Podman or Docker, with an OCI runtime.
type Engine struct {
	Docker bool
	// Runtime is empty for the engine's default.
	Runtime string
}

// EngineOf returns the engine that a plan names.
func EngineOf(plan runproto.Plan) Engine { return Engine{plan.Engine == "docker", plan.Runtime} }

func (e Engine) String() string {
	if e.Docker {
		return "docker"
	}
	return "podman"
}

// OwnKernel reports whether the runtime gives a container another kernel, as gVisor and Kata do.
// No descriptor can then pass in or out, so the whole guest has to run inside. Under any other runtime,
// the command keeps our sandbox.
func (e Engine) OwnKernel() bool {
	return slices.ContainsFunc([]string{"runsc", "gvisor", "kata", "krun"}, func(name string) bool { return strings.Contains(filepath.Base(e.Runtime), name) })
}

// Available returns an error unless the engine can be started.
func (e Engine) Available() error {
	programs, cure := []string{"podman", "newuidmap"}, "sudo apt install podman runc uidmap, or sudo dnf install podman"
	if e.Docker {
		programs, cure = []string{"docker"}, "install it, or take engine out of the profile"
	} else if os.Getuid() == 0 {
		return failure.Hint(errors.New("containers are run rootless, and you are root"), "run qubicle as an ordinary user")
	} else if _, err := exec.LookPath("docker"); err == nil {
		cure += `; engine = "docker" in the profile uses Docker, whose daemon is root`
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return failure.Hint(fmt.Errorf("%s is not installed, and containers need it", program), "%s", cure)
		}
	}
	return nil
}

func (e Engine) command(ctx context.Context, args ...string) *exec.Cmd {
	if _, err := exec.LookPath("runc"); err == nil && !e.Docker && fsutil.Exists("/sys/fs/cgroup/unified") {
		args = append([]string{"--runtime=runc"}, args...) // one that comes later replaces it
	}
	cmd := exec.CommandContext(ctx, e.String(), args...)
	cmd.Dir = "/"
	return cmd
}

// output runs one of the engine's commands. Stdin may be nil.
func (e Engine) output(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	if err := e.Available(); err != nil {
		return "", err
	}
	var untrustedStderr process.Tail
	cmd := e.command(ctx, args...)
	cmd.Stdin, cmd.Stderr = stdin, &untrustedStderr
	out, err := cmd.Output()
	if err != nil && untrustedStderr.String() != "" {
		err = Diagnose(errors.New(untrustedStderr.String()))
	}
	return strings.TrimSpace(string(out)), err
}

// Remove ends a container that has not ended by itself. Killing the engine's client leaves it running.
func (e Engine) Remove(id string) {
	for _, action := range [][]string{{"kill"}, {"rm", "--force"}} { // rm alone would first wait for it
		_, _ = e.output(context.Background(), nil, append(action, "--", id)...) // it may be gone already
	}
}

// Pid returns the first process of a container.
func (e Engine) Pid(ctx context.Context, id string) (int, error) {
	pid, err := e.output(ctx, nil, "container", "inspect", "--format={{.State.Pid}}", "--", id)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(pid)
}

// Diagnose adds a hint to the common errors with which an engine fails to start.
func Diagnose(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "subuid") || strings.Contains(text, "insufficient UIDs") || strings.Contains(text, "additional UIDs"):
		return failure.Hint(err, "sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER && podman system migrate")
	case strings.Contains(text, "crun") && strings.Contains(text, "cgroup"):
		return failure.Hint(err, "crun does not work rootless on hybrid cgroups: sudo apt install runc")
	case strings.Contains(text, "Docker daemon"):
		return failure.Hint(err, "start Docker on this machine, and check that docker info works for you")
	}
	return err
}

// endUnlisted ends what Podman's monitor has started for the container with this name. A client that is killed
// early has not recorded those processes, so Podman would forget them and leave them waiting for ever.
func endUnlisted(name string) {
	monitors := map[string]bool{}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if line, _ := os.ReadFile(file); strings.Contains(string(line), "\x00-n\x00"+name+"\x00") {
			monitors[filepath.Base(filepath.Dir(file))] = true
		}
	}
	for deadline := time.Now().Add(10 * time.Second); len(monitors) > 0 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		files, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, file := range files {
			status, _ := os.ReadFile(file)
			_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
			if parent, _, _ := strings.Cut(rest, "\n"); monitors[parent] {
				pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
			}
		}
		maps.DeleteFunc(monitors, func(pid string, _ bool) bool {
			line, _ := os.ReadFile("/proc/" + pid + "/cmdline")
			return !strings.Contains(string(line), name)
		})
	}
}
