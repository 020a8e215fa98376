// Package container runs the sandbox inside a container of Podman, which is rootless, or of Docker. The
// container's first process exits when its control socket closes, and the engine then removes the
// container, so no container outlives qubicle even if qubicle is killed.
package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/cgroup"
	"qubicle/vm-side/socket"
)

// tools is the folder in the container for the host's bubblewrap and its libraries, which
// an image may lack.
const tools = "/.qubicle/lib"

// Spec describes a container.
type Spec struct {
	Engine Engine
	Image  Image
	View   sandbox.View
	// Root runs Init directly, as the container's root. Its Job must limit the capabilities.
	Root bool
	// Hosts are more names for loopback.
	Hosts []string
	// Limits are passed to Docker, whose processes are not ours to move.
	Limits cgroup.Limits
	// Scratch is a folder that this package may create.
	Scratch string
}

// Start starts the container, and Init in it. cleanUp must follow its end.
func (s Spec) Start(ctx context.Context, job sandbox.Job) (p *sandbox.Process, cleanUp func(), err error) {
	if err := errors.Join(os.RemoveAll(s.Scratch), os.MkdirAll(s.Scratch, 0o700)); err != nil { // an earlier try may have left it
		return nil, nil, err
	}
	args, command, err := s.user(ctx)
	if err != nil {
		return nil, nil, err
	}
	var listener *net.UnixListener
	if s.Engine.Docker {
		listener, err = listen(s.Scratch)
		if err != nil {
			return nil, nil, err
		}
		defer listener.Close()
		args = append(args, s.Engine.mountOption(sandbox.Mount{Kind: sandbox.ReadOnly, Source: s.Scratch + "/control", Target: sandbox.ConnectSocket}))
		command = append([]string{sandbox.Guest, sandbox.ConnectCommand}, command...)
	} else {
		args = append(args, "--preserve-fds=1")
	}
	name := "qubicle-" + strings.ToLower(rand.Text())
	cmd, err := s.Command(ctx, append(args, "--cidfile="+s.IDFile(), "--name="+name), command)
	if err != nil {
		return nil, nil, err
	}
	p, err = sandbox.StartThrough(cmd, listener, job)
	id, _ := os.ReadFile(s.IDFile()) // it is missing if the container was never made
	cleanUp = func() {
		if p.WasKilled() {
			endUnlisted(name)
			s.Engine.Remove(name)
		}
		if len(id) > 0 && s.Image.ID == "" && !s.Engine.Docker {
			s.Engine.removeOverlay(string(id))
		}
	}
	if err != nil {
		cleanUp()
		return nil, nil, Diagnose(err)
	}
	return p, sync.OnceFunc(cleanUp), nil
}

// IDFile is where the engine is to write the container's ID.
func (s Spec) IDFile() string { return filepath.Join(s.Scratch, "id") }

// listen makes the socket dir/control, whose path may be too long for an address.
func listen(dir string) (*net.UnixListener, error) {
	listener, err := socket.At(filepath.Join(dir, "control"), func(network, address string) (*net.UnixListener, error) {
		return net.ListenUnix(network, &net.UnixAddr{Name: address})
	})
	if err == nil {
		listener.SetUnlinkOnClose(false)
	}
	return listener, err
}

// RootOptions returns the options for a first process that is root, with the job's capabilities and more.
func RootOptions(more ...string) []string {
	args := []string{"--user=0:0"}
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(sandbox.RootCapabilities)), more) {
		args = append(args, "--cap-add="+name)
	}
	return args
}

// user returns the options that say who the first process is, and its command line.
func (s Spec) user(ctx context.Context) (args, command []string, err error) {
	// Without keep-id, root in a rootless container is the user outside.
	uid, gid, rootless := os.Getuid(), os.Getgid(), !s.Engine.Docker
	if s.Engine.Docker {
		options, err := s.Engine.output(ctx, nil, "info", "--format={{json .}}")
		if err != nil {
			return nil, nil, err
		}
		rootless = strings.Contains(options, "name=rootless")
	}
	switch account := s.Image.Config.Account; {
	case s.Engine.Docker && rootless, account == nil && s.Root, account != nil && account.UID == 0:
		uid, gid = 0, 0
	case account != nil:
		uid, gid = int(account.UID), int(account.GID)
		args = []string{fmt.Sprintf("--userns=keep-id:uid=%d,gid=%d", uid, gid)}
	case rootless:
		args = []string{"--userns=keep-id"}
	}
	if s.Engine.Docker { // its profiles forbid what Init and bubblewrap do; Init loads our own filter
		args = append(args, "--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined")
	}
	if s.Root { // Init needs two more to set the network up
		return append(args, RootOptions("SYS_ADMIN", "NET_ADMIN")...), sandbox.InitArgv, nil
	}
	if uid == 0 { // the kernel asks for it before it maps root into another namespace
		args = append(args, "--cap-add=SETFCAP")
	}
	// bubblewrap cannot mount a new /proc while parts of the old one are masked.
	unmask := map[bool]string{false: "--security-opt=unmask=/proc/*", true: "--security-opt=systempaths=unconfined"}[s.Engine.Docker]
	args = append(args, fmt.Sprintf("--user=%d:%d", uid, gid), "--security-opt=no-new-privileges", unmask)
	bwrap, err := portableBubblewrap()
	mounts := slices.Clip(bwrap.mounts)
	if s.Engine.Docker { // bubblewrap mounts on it, and only Podman makes it
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.Scratch, Target: "/run"})
	}
	for _, m := range mounts {
		args = append(args, s.Engine.mountOption(m))
	}
	return args, slices.Concat(bwrap.command, s.View.ArgumentsInContainer()), err
}

// Command returns the engine's command for a container with no network and no capability
// but those in options, which shows the view and qubicle-guest.
func (s Spec) Command(ctx context.Context, options, command []string) (*exec.Cmd, error) {
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return nil, err
	}
	root, system, err := s.root(ctx)
	if err != nil {
		return nil, err
	}
	args := slices.Concat(s.engineOptions(), options)
	mounts := append(slices.Clone(s.View.Mounts), sandbox.Mount{Kind: sandbox.ReadOnly, Source: guest, Target: sandbox.Guest})
	// For sandbox.SSHConfig. Root can write the image's own, and a package may put its files there.
	if ssh := (sandbox.Mount{Kind: sandbox.Hidden, Source: "/etc/ssh", Target: "/etc/ssh"}); !slices.Contains(system, ssh) && (!s.Root || len(system) > 0) {
		mounts = append(mounts, sandbox.Mount{Kind: sandbox.Scratch, Target: ssh.Target})
	}
	for _, dir := range []string{"/sys/block", "/sys/bus", "/sys/class", "/sys/dev", "/sys/devices"} { // the sandbox has no /sys at all
		if s.Root && !s.Engine.OwnKernel() {
			mounts = append(mounts, sandbox.Mount{Kind: sandbox.Scratch, Target: dir})
		}
	}
	for _, m := range append(system, mounts...) {
		if err := makeMountPoint(m, mounts); err != nil {
			return nil, err
		}
		if m.Kind != sandbox.Link { // a mount in its place would show what is hidden at its source
			args = append(args, s.Engine.mountOption(m))
		}
	}
	return s.Engine.command(context.WithoutCancel(ctx), slices.Concat(args, root, command)...), nil
}

func (s Spec) engineOptions() []string {
	args := []string{
		"run", "--rm", "--pull=never", "--log-driver=none", "--label=qubicle", "--entrypoint=", "--workdir=/",
		"--network=none", "--cap-drop=ALL", "--no-healthcheck", "--init=false",
		"--security-opt=label=disable", // otherwise SELinux would require relabelling the host's files
	}
	if fsutil.Exists("/sys/fs/cgroup/cgroup.controllers") { // Podman's default is 2048, on cgroup v2 only
		args = append(args, "--pids-limit=-1")
	}
	if s.Engine.Runtime != "" {
		args = append(args, "--runtime="+s.Engine.Runtime)
	}
	for _, name := range s.Hosts {
		args = append(args, "--add-host="+name+":127.0.0.1")
	}
	if !s.Engine.Docker {
		return append(args, "--http-proxy=false", "--image-volume=ignore", "--systemd=false")
	}
	// Docker would pass on the proxies of its client's configuration, with their passwords.
	for _, name := range []string{"http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"} {
		args = append(args, "--env="+name+"=", "--env="+strings.ToUpper(name)+"=")
	}
	if s.Limits.Memory > 0 {
		args = append(args, fmt.Sprint("--memory=", s.Limits.Memory), fmt.Sprint("--memory-swap=", s.Limits.Memory))
	}
	if s.Limits.Pids > 0 {
		args = append(args, fmt.Sprint("--pids-limit=", s.Limits.Pids))
	}
	if s.Limits.CPUs > 0 {
		args = append(args, fmt.Sprint("--cpus=", s.Limits.CPUs))
	}
	return args
}

// root returns the arguments that name the root file system, and its mounts.
func (s Spec) root(ctx context.Context) (args []string, mounts []sandbox.Mount, err error) {
	switch {
	case s.Image.ID != "":
		return []string{s.Image.ID}, nil, nil
	case s.Image.Folder != "":
		return []string{"--rootfs", s.Image.Folder + ":O"}, nil, nil // an overlay takes the writes
	}
	links, mounts := systemParts()
	for _, link := range s.View.Mounts {
		if link.Kind == sandbox.Link && !slices.ContainsFunc(s.View.Mounts, func(m sandbox.Mount) bool { return m != link && fsutil.Within(link.Target, m.Target) }) {
			links = append(links, link)
		}
	}
	if s.Engine.Docker && s.Root {
		return nil, nil, failure.Hint(errors.New("with Docker and no image, root could read all of this machine's system files"), "give --image")
	} else if s.Engine.Docker {
		image, err := s.Engine.systemImage(ctx, links)
		return []string{image.ID}, mounts, err
	}
	dir := filepath.Join(s.Scratch, "root")
	err = os.MkdirAll(dir, 0o755)
	for _, link := range links {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(dir+link.Target), 0o755), os.Symlink(link.Source, dir+link.Target))
	}
	return []string{"--rootfs", dir + ":O"}, mounts, err
}

// removeOverlay removes the writable overlay of a root folder, which Podman 4 leaves behind.
func (e Engine) removeOverlay(id string) {
	ctx := context.Background()
	runRoot, err := e.output(ctx, nil, "info", "--format={{.Store.RunRoot}}")
	if layer := runRoot + "/overlay-containers/" + id; err == nil && fsutil.Exists(layer) {
		_, _ = e.output(ctx, nil, "unshare", "rm", "-rf", "--one-file-system", "--", layer) // if this fails, the overlay is removed at log-out
	}
}
