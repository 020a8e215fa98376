package sandbox

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
)

// SSHConfig is ours to write in every sandbox. The host's own would be refused
// by ssh, because files of root's appear to belong to nobody.
const SSHConfig = "/etc/ssh/ssh_config"

// SSHDropIn is for an image that root can change, whose SSHConfig belongs to a package.
const SSHDropIn = "/etc/ssh/ssh_config.d/qubicle.conf"

// ownFolder has the files that Init makes for a job.
const ownFolder = "/tmp/.qubicle"

// JobPath stands for the job's PATH, between a shell's single quotes, in a File that is
// prepended. Only Init knows the PATH of an image.
const JobPath = "\x00PATH\x00"

// File is a file or link to make for a job. A relative path is in its home.
type File struct {
	Path       exact.String `json:"path"`
	Content    []byte       `json:"content,omitempty"`
	Executable bool         `json:"executable,omitempty"`
	Link       string       `json:"link,omitempty"`
	// Prepend puts Content before what the file holds already, such as the user's own copy.
	Prepend bool `json:"prepend,omitempty"`
}

// writeEnvAndFiles sets the environment and writes the files.
func (job Job) writeEnvAndFiles() error {
	if err := setEnv(job.Env); err != nil {
		return err
	}
	if home := string(job.ImageHome); fsutil.Real(home) == home && (home == "/root" || filepath.Dir(home) == "/home") { // and not / or /var
		_ = folders.CopyAll(home, os.Getenv("HOME")) // an account need not have a home
	}
	for _, file := range job.Files {
		// Where there is no /etc/ssh to mount on, there is no ssh.
		if err := file.write(); err != nil && file.Path != SSHConfig {
			return fmt.Errorf("cannot place a file in the guest: %w", err)
		}
	}
	return nil
}

func setEnv(env []string) error {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (f File) write() error {
	path, folderMode := string(f.Path), fs.FileMode(0o755) // a container has other users, such as apt's
	if !filepath.IsAbs(path) {
		path, folderMode = filepath.Join(os.Getenv("HOME"), path), 0o700
	}
	mode := folderMode &^ 0o111
	if f.Executable {
		mode = folderMode
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	if f.Prepend {
		existing, _ := os.ReadFile(path) // it need not exist
		quoted := strings.ReplaceAll(os.Getenv("PATH"), "'", `'\''`)
		f.Content = append(bytes.ReplaceAll(f.Content, []byte(JobPath), []byte(quoted)), existing...)
	}
	_ = os.Remove(path) // a cached setup may have left a link or a read-only file
	if f.Link != "" {
		return os.Symlink(f.Link, path)
	}
	return os.WriteFile(path, f.Content, mode)
}

// listen opens the job's sockets in its own network and file system. They are
// served from outside, so no process of ours but Init runs in here.
func (job Job) listen() ([]*os.File, error) {
	var files []*os.File
	for _, address := range job.Listen {
		network := "tcp"
		if filepath.IsAbs(address) {
			network = "unix"
		}
		listener, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		if unix, ok := listener.(*net.UnixListener); ok {
			unix.SetUnlinkOnClose(false)
		}
		file, err := listener.(interface{ File() (*os.File, error) }).File()
		err = errors.Join(err, listener.Close())
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}
