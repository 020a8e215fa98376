// Package container runs the sandbox inside a rootless Podman container. The container's
// first process exits when its control socket closes, and Podman then removes the
// container, so no container outlives qubicle even if qubicle is killed.
package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox"
)

// tools is the folder in the container for the host's bubblewrap and its libraries, which
// an image may lack.
const tools = "/.qubicle/lib"

// Spec describes a container.
type Spec struct {
	// Image is a local image, or a root folder if it is a path. If it is empty
	// the container shows this machine's system folders.
	Image string
	View  sandbox.View
	// NoSandbox runs Init directly, as the container's root.
	NoSandbox bool
	// Scratch is a folder that this package may create.
	Scratch string
}

// IsFolder reports whether image names a root folder.
func IsFolder(image string) bool {
	return strings.HasPrefix(image, "/") || strings.HasPrefix(image, "~/")
}

// Command returns the command that starts the container, and Init in it.
func (s Spec) Command(ctx context.Context) (*exec.Cmd, error) {
	if err := available(); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err == nil { // an earlier try may have left these
		err = errors.Join(os.RemoveAll(s.Scratch), os.RemoveAll(s.idFile()))
	}
	if err != nil {
		return nil, err
	}
	args := []string{
		"run", "--rm", "--pull=never", "--preserve-fds=1", "--log-driver=none", "--label=qubicle", "--entrypoint=", "--workdir=/",
		"--network=none", "--http-proxy=false", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--image-volume=ignore",
		"--security-opt=label=disable", // otherwise SELinux would require relabelling the host's files
		"--no-healthcheck", "--systemd=false", "--init=false", "--cidfile=" + s.idFile(),
	}
	mounts := append(slices.Clone(s.View.Mounts), sandbox.Mount{Kind: sandbox.ReadOnly, Source: self, Target: sandbox.Self})
	command := []string{sandbox.Self, sandbox.InitCommand}
	if s.NoSandbox {
		args = append(args, "--user=0:0")
	} else {
		// bubblewrap cannot mount a new /proc while parts of the old one are masked.
		args = append(args, "--userns=keep-id", fmt.Sprintf("--user=%d:%d", os.Getuid(), os.Getgid()), "--security-opt=unmask=/proc/*")
		bwrap, libraries, err := portableBubblewrap()
		if err != nil {
			return nil, err
		}
		mounts, command = append(mounts, libraries...), slices.Concat(bwrap, s.View.ArgumentsInContainer())
	}
	root, system, err := s.root(ctx)
	if err != nil {
		return nil, err
	}
	if ssh := (sandbox.Mount{Kind: sandbox.Hidden, Source: "/etc/ssh", Target: "/etc/ssh"}); !slices.Contains(system, ssh) {
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.Scratch, Target: ssh.Target}) // for sandbox.SSHConfig
	}
	for _, m := range append(system, mounts...) {
		if err := makeMountPoint(m, mounts); err != nil {
			return nil, err
		}
		args = append(args, mountOption(m))
	}
	return podman(context.WithoutCancel(ctx), slices.Concat(args, root, command)...), nil
}

func (s Spec) idFile() string { return s.Scratch + ".id" }

// Started returns a function to call after the container has exited. It removes the
// writable overlay of a root folder, which Podman 4 leaves behind.
func (s Spec) Started() (cleanUp func()) {
	id, err := os.ReadFile(s.idFile())
	return func() {
		if err != nil || len(id) == 0 || s.Image != "" && !IsFolder(s.Image) {
			return
		}
		ctx := context.Background()
		runRoot, err := podman(ctx, "info", "--format={{.Store.RunRoot}}").Output()
		if layer := strings.TrimSpace(string(runRoot)) + "/overlay-containers/" + string(id); err == nil && fsutil.Exists(layer) {
			_ = podman(ctx, "unshare", "rm", "-rf", "--one-file-system", "--", layer).Run() // if this fails, the overlay is removed at log-out
		}
	}
}

func available() error {
	if os.Getuid() == 0 {
		return failure.Hint(errors.New("containers are run rootless, and you are root"), "run qubicle as an ordinary user")
	}
	for _, program := range []string{"podman", "newuidmap"} {
		if _, err := exec.LookPath(program); err != nil {
			return failure.Hint(fmt.Errorf("%s is not installed, and containers need it", program),
				"sudo apt install podman runc uidmap, or sudo dnf install podman")
		}
	}
	return nil
}

// Diagnose adds a hint to the common errors with which Podman fails to start.
func Diagnose(err error) error {
	switch text := err.Error(); {
	case strings.Contains(text, "subuid") || strings.Contains(text, "insufficient UIDs") || strings.Contains(text, "additional UIDs"):
		return failure.Hint(err, "sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER && podman system migrate")
	case strings.Contains(text, "crun") && strings.Contains(text, "cgroup"):
		return failure.Hint(err, "crun does not work rootless on hybrid cgroups: sudo apt install runc")
	}
	return err
}

func podman(ctx context.Context, args ...string) *exec.Cmd {
	if _, err := exec.LookPath("runc"); err == nil && fsutil.Exists("/sys/fs/cgroup/unified") {
		args = append([]string{"--runtime=runc"}, args...)
	}
	cmd := exec.CommandContext(ctx, "podman", args...)
	cmd.Dir = "/"
	return cmd
}

// root returns the arguments that name the root file system, and its mounts.
func (s Spec) root(ctx context.Context) (args []string, mounts []sandbox.Mount, err error) {
	switch dir := xdg.Expand(s.Image); {
	case s.Image == "":
		mounts, err = hostRoot(s.Scratch)
		return []string{"--rootfs", s.Scratch + ":O"}, mounts, err
	case IsFolder(s.Image):
		if _, err := os.Stat(dir + "/"); err != nil { // with the slash, a file gives ENOTDIR
			return nil, nil, failure.Hint(fmt.Errorf("cannot use the root folder %s: %w", untrusted.Name(dir), errors.Unwrap(err)),
				"it must be an unpacked root file system on the machine that runs the command")
		}
		return []string{"--rootfs", dir + ":O"}, nil, nil // an overlay takes the writes
	}
	// The image is passed by ID, so that Podman cannot read its name as an archive or a
	// registry.
	var untrustedStderr process.Tail
	inspect := podman(ctx, "image", "inspect", "--format={{.ID}}", "--", s.Image)
	inspect.Stderr = &untrustedStderr
	id, err := inspect.Output()
	if err != nil {
		return nil, nil, failure.Hint(Diagnose(fmt.Errorf("cannot use the image %s: %s", untrusted.Name(s.Image), &untrustedStderr)),
			"qubicle downloads nothing; podman pull or podman load it on the machine that runs the command")
	}
	return []string{strings.TrimSpace(string(id))}, nil, nil
}

// Identify returns the ID of a local image, or names a root folder.
func Identify(ctx context.Context, image string) (string, error) {
	args, _, err := Spec{Image: image}.root(ctx)
	return strings.Join(args, " "), err
}

// Save writes a local image to a file, for another machine's Podman to load.
func Save(ctx context.Context, image, file string) error {
	if _, _, err := (Spec{Image: image}).root(ctx); err != nil {
		return errors.Join(available(), err)
	}
	if untrustedOutput, err := podman(ctx, "save", "--quiet", "--output="+file, "--", image).CombinedOutput(); err != nil {
		return fmt.Errorf("cannot save the image %s: %s", untrusted.Name(image), untrustedOutput)
	}
	return nil
}
