// Package builder makes an image from a runproto.Recipe. It runs as root in a container of its own,
// with a Podman whose storage is thrown away. A Dockerfile can take that container over, and so gains
// the recipe's inputs, the gateway, and a say in this one image.
package builder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/frame"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
)

// Command is the argument that makes this program call Serve.
const Command = "_build"

const (
	// RecipeFile is in the home folder.
	RecipeFile = "recipe.json"
	// LocalImages is an archive of the recipe's Local.
	LocalImages = "/.qubicle/local-images.tar"

	workDir = "/tmp/build"
)

// settings are Podman's files, by the variable that names each. A short name means what it does
// to Docker, and so does a registry on loopback, which need not have TLS.
var settings = map[string]string{
	"CONTAINERS_CONF":         "[containers]\ndefault_ulimits = []\n[engine]\ncgroup_manager = \"cgroupfs\"\nevents_logger = \"none\"\ntmp_dir = \"" + workDir + "/state\"\n",
	"CONTAINERS_STORAGE_CONF": "[storage]\ndriver = \"overlay\"\ngraphroot = \"" + workDir + "/storage\"\nrunroot = \"" + workDir + "/run\"\n",
	"CONTAINERS_REGISTRIES_CONF": "unqualified-search-registries = [\"docker.io\"]\n" +
		"[[registry]]\nlocation = \"localhost\"\ninsecure = true\n[[registry]]\nlocation = \"127.0.0.1\"\ninsecure = true\n",
}

// Serve writes the image's archive to stdout, and all messages to stderr.
func Serve() error {
	if len(os.Args) == 2 {
		return restartInNamespaces()
	}
	var recipe runproto.Recipe
	text, err := os.ReadFile(filepath.Join(os.Getenv("HOME"), RecipeFile))
	if err != nil {
		return err
	}
	err = errors.Join(json.Unmarshal(text, &recipe), os.MkdirAll(workDir+"/stage", 0o755), os.Setenv("TMPDIR", workDir))
	for variable, content := range settings {
		file := filepath.Join(workDir, variable)
		err = errors.Join(err, os.WriteFile(file, []byte(content), 0o644), os.Setenv(variable, file))
	}
	if exec.Command("podman", "images").Run() != nil { // not every file system can hold an overlay
		err = errors.Join(err, os.RemoveAll(workDir+"/storage"), os.RemoveAll(workDir+"/run"), os.Setenv("STORAGE_DRIVER", "vfs"))
	}
	if err == nil && len(recipe.Local) > 0 {
		_, err = podman("load", "--quiet", "--input="+LocalImages)
	}
	if err != nil {
		return err
	}
	image, config, err := makeImage(recipe)
	if err != nil {
		return err
	}
	return export(image, config, recipe.Dev)
}

// restartInNamespaces gives Podman the right to mount, in a user namespace with the same users.
// The kernel keeps such a namespace from changing the mounts that the container was given.
func restartInNamespaces() error {
	cmd := exec.Command(os.Args[0], Command, "restarted")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS, GidMappingsEnableSetgroups: true,
		UidMappings: sameIDs("/proc/self/uid_map"), GidMappings: sameIDs("/proc/self/gid_map"),
	}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok { // it has said why
		syscall.Exit(max(exit.ExitCode(), 1))
	}
	return err
}

func sameIDs(file string) (ranges []syscall.SysProcIDMap) {
	table, _ := os.ReadFile(file) // without it, the start fails
	for line := range strings.Lines(string(table)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err == nil {
			ranges = append(ranges, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
		}
	}
	return ranges
}

func podman(args ...string) (string, error) {
	cmd := exec.Command("podman", args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("podman %s: %w", args[0], err)
	}
	return strings.TrimSpace(string(out)), nil
}

// build returns the ID of the image.
func build(dockerfile, context string, options ...string) (string, error) {
	if !fsutil.Exists(context) { // the Dockerfile uses none of its files
		context = workDir + "/stage"
	}
	if err := os.WriteFile(workDir+"/Dockerfile", []byte(dockerfile), 0o644); err != nil {
		return "", err
	}
	cmd := exec.Command("podman", slices.Concat([]string{
		"build", "--isolation=chroot", "--network=host", "--format=docker", "--layers=false", "--file=" + workDir + "/Dockerfile", "--iidfile=" + workDir + "/id",
	}, options, []string{context})...)
	// Podman 5 would change its root with pivot_root, which can fail half way in our namespaces.
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "BUILDAH_NOPIVOT=1"), os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return "", fmt.Errorf("podman build: %w", err)
	}
	id, err := os.ReadFile(workDir + "/id")
	return strings.TrimPrefix(string(id), "sha256:"), err
}

func makeImage(recipe runproto.Recipe) (image string, config runproto.ImageConfig, err error) {
	options := []string{"--target=" + recipe.Target}
	for _, name := range slices.Sorted(maps.Keys(recipe.Args)) {
		options = append(options, "--build-arg="+name+"="+recipe.Args[name])
	}
	image, err = build(cmp.Or(recipe.Dockerfile, "FROM "+recipe.Image+"\n"), filepath.Join(runproto.Workspace, recipe.Context), options...)
	if err == nil && len(recipe.Copy) > 0 {
		image, err = copyFiles(image, recipe.Copy)
	}
	if err == nil {
		config, err = inspect(image)
	}
	if err != nil || !recipe.Dev {
		return image, config, err
	}
	return addDevcontainer(image, config, recipe)
}

func copyFiles(image string, sources map[string]string) (string, error) {
	dockerfile := "FROM " + image + "\n"
	for _, target := range slices.Sorted(maps.Keys(sources)) {
		if fsutil.Exists(filepath.Join(runproto.Workspace, sources[target])) {
			dockerfile += instruction("COPY", sources[target], target)
		} else {
			fmt.Fprintf(os.Stderr, "skipped the volume %s, which is not among the files that are sent\n", sources[target])
		}
	}
	return build(dockerfile, runproto.Workspace)
}

// instruction returns a line of a Dockerfile, in the form that no shell reads.
func instruction(name string, arguments ...string) string {
	list, _ := json.Marshal(arguments) // it takes all text
	return fmt.Sprintf("%s %s\n", name, list)
}

func inspect(image string) (config runproto.ImageConfig, err error) {
	text, err := podman("image", "inspect", "--format={{json .Config}}", image)
	if err != nil {
		return config, err
	}
	err = json.Unmarshal([]byte(text), &config)
	return config, err
}

func export(image string, config runproto.ImageConfig, needsAccount bool) error {
	container, err := podman("create", "--image-volume=ignore", "--network=none", "--entrypoint=none", image)
	if err == nil && needsAccount {
		config.Account, err = findAccount(container, config.User)
	}
	if err != nil {
		return err
	}
	config.Labels = nil
	encoded, err := json.Marshal(config)
	if len(encoded) > runproto.MaxImageConfig {
		err = fmt.Errorf("the image's variables and commands take more than %d bytes", runproto.MaxImageConfig)
	}
	if err == nil {
		err = frame.WriteBytes(os.Stdout, encoded)
	}
	if err != nil {
		return err
	}
	cmd := exec.Command("podman", "export", container)
	cmd.Stdout = os.Stdout
	return cmd.Run()
}

// findAccount looks up the image's USER[:GROUP].
func findAccount(container, user string) (*runproto.Account, error) {
	name, _, _ := strings.Cut(cmp.Or(user, "root"), ":")
	_ = exec.Command("podman", "cp", container+":/etc/passwd", workDir+"/passwd").Run() // root needs no entry
	table, _ := os.ReadFile(workDir + "/passwd")
	for line := range strings.Lines(string(table) + "\nroot:x:0:0::/root:\n") {
		if fields := strings.Split(line, ":"); len(fields) == 7 && (fields[0] == name || fields[2] == name) {
			account := &runproto.Account{Name: fields[0], Home: fields[5]}
			if _, err := fmt.Sscan(fields[2]+" "+fields[3], &account.UID, &account.GID); err != nil {
				return nil, fmt.Errorf("the user %q needs IDs below 65536", name)
			}
			return account, nil
		}
	}
	return nil, fmt.Errorf("the image has no user %q; check remoteUser in devcontainer.json", name)
}
