package probe

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/BurntSushi/toml"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/setupcache"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/trial"
)

// None and Exec name the two columns that are not values of --layer.
const (
	None = "none"
	Exec = "exec"
)

// Layers lists the ways to run a command: the layers from the weakest to the strongest, and then their other modes.
func Layers() []string {
	names := append([]string{None, Exec}, backend.Choices()[1:]...)
	for _, m := range modes {
		names = append(names, m.name)
	}
	return names
}

// Tester runs this program on temporary projects, so that it measures what a user gets. It
// uses its own state folder, and copies only the isolation settings from the user's
// profile.
type Tester struct {
	dir, self, guest, profile string
	env                       []string
}

// NewTester creates a Tester whose files are in the system's temporary folder.
func NewTester(profile config.Profile) (*Tester, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "qubicle-probe-")
	if err != nil {
		return nil, err
	}
	t := &Tester{dir: dir, self: self, guest: guest, profile: profile.Name, env: append(os.Environ(), "XDG_STATE_HOME="+dir+"/state", "XDG_CONFIG_HOME="+dir+"/config")}
	t.env = slices.DeleteFunc(t.env, func(entry string) bool { return strings.HasPrefix(entry, "GIT_") })
	t.env = append(t.env, "XDG_CACHE_HOME="+dir+"/cache")
	profiles := map[string]any{profile.Name: isolationSettings(profile)}
	// A namespace with a quota admits no pod without limits.
	pod := isolationSettings(profile)
	maps.Copy(pod, map[string]any{"memory": int64(profile.Memory), "disk": int64(profile.Disk), "cpus": float64(profile.CPUs)})
	maps.DeleteFunc(pod, func(_ string, value any) bool { return reflect.ValueOf(value).IsZero() })
	profiles["probe-"+string(backend.Kubernetes)] = pod
	for _, m := range modes {
		keys := isolationSettings(profile)
		if m.settings != nil {
			maps.Copy(keys, m.settings(profile))
		}
		profiles["probe-"+m.name] = keys
	}
	settings, err := toml.Marshal(map[string]any{"profile": profiles})
	if err == nil {
		err = os.MkdirAll(dir+"/config/qubicle", 0o700)
	}
	if err == nil {
		err = os.WriteFile(dir+"/config/qubicle/config.toml", settings, 0o600)
	}
	if podman := xdg.ConfigHome() + "/containers"; err == nil {
		err = os.Symlink(podman, dir+"/config/containers")
	}
	return t, err
}

func isolationSettings(profile config.Profile) map[string]any {
	vm := map[string]any{"accel": string(profile.VM.Accel), "cpus": int(profile.VM.CPUs), "kernel": string(profile.VM.Kernel), "disk": string(profile.VM.Disk)}
	maps.DeleteFunc(vm, func(_ string, value any) bool { return value == "" })
	pod := profile.Kubernetes
	cluster := map[string]any{
		"context": pod.Context, "namespace": pod.Namespace, "image": string(pod.Image), "runtime_class": pod.RuntimeClass,
		"node_selector": pod.NodeSelector, "unreachable": config.Strings(pod.Unreachable),
	}
	maps.DeleteFunc(cluster, func(_ string, value any) bool { return reflect.ValueOf(value).Len() == 0 })
	return map[string]any{
		"kubernetes": cluster,
		"dispvm":     string(profile.DispVM), "nested": profile.Nested, "read_only": config.Strings(profile.ReadOnly),
		"connect_timeout": profile.ConnectTimeout.String(), "vm": vm,
	}
}

// Close removes the Tester's files, and the images that it has had built.
func (t *Tester) Close() error {
	archives, _ := filepath.Glob(t.dir + "/cache/qubicle/setup/*.tar")
	for _, archive := range archives {
		container.Engine{}.DropBuilt(context.Background(), setupcache.ImageName(archive))
	}
	return fsutil.RemoveAll(t.dir)
}

// project makes a repository to run in.
func (t *Tester) project() (string, error) {
	dir, err := os.MkdirTemp(t.dir, "project-")
	if err != nil {
		return "", err
	}
	err = git.Init(dir+"/.git", git.SHA1, map[string]string{"HEAD": "ref: refs/heads/main\n", "config": ""})
	return dir, errors.Join(err, os.Mkdir(filepath.Join(dir, filepath.Dir(trial.HookFile)), 0o700))
}

// run runs argv in a layer, and applies the result unless that needs a review.
func (t *Tester) run(ctx context.Context, layer, project string, stdin []byte, argv ...string) (stdout, stderr string, err error) {
	switch m, isMode := findMode(layer); {
	case layer == None:
	case isMode:
		argv = slices.Concat([]string{t.self, "run", "--profile", "probe-" + m.name, "--layer", string(m.layer), "--apply"}, m.flags, []string{"--"}, argv)
	case layer == string(backend.Kubernetes):
		argv = append([]string{t.self, "run", "--profile", "probe-" + layer, "--layer", layer, "--apply", "--"}, argv...)
	case layer == Exec:
		argv = append([]string{t.self, "exec", "--profile", t.profile, "--"}, argv...)
	default:
		argv = append([]string{t.self, "run", "--profile", t.profile, "--layer", layer, "--apply", "--"}, argv...)
	}
	var out bytes.Buffer
	var untrustedStderr process.Tail
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = project, t.env, bytes.NewReader(stdin), &out, &untrustedStderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // without a terminal, qubicle shows no prompt
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); err != nil {
		reason := strings.ReplaceAll(strings.TrimPrefix(untrustedStderr.String(), "qubicle: "), "\n  ", "\n")
		return out.String(), reason, fmt.Errorf("%s", cmp.Or(reason, err.Error()))
	}
	return out.String(), untrustedStderr.String(), nil
}

// Try runs true in a layer, and returns how long that took or why it cannot be done.
func (t *Tester) Try(ctx context.Context, layer string) (time.Duration, error) {
	project, err := t.project()
	if err != nil {
		return 0, err
	}
	start := time.Now()
	_, _, err = t.run(ctx, layer, project, nil, "true")
	return time.Since(start), err
}
