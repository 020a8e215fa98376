// Package xdg returns the folders for a user's files, following the XDG specification.
package xdg

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
)

// Home returns the home folder. Services may be started without $HOME.
func Home() string {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return filepath.Clean(home)
	}
	if u, err := user.Current(); err == nil && filepath.IsAbs(u.HomeDir) {
		return filepath.Clean(u.HomeDir)
	}
	return "/nonexistent"
}

// Expand replaces a leading ~ with the home folder.
func Expand(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(Home(), path[1:])
	}
	return path
}

// ConfigHome returns the folder that holds every program's configuration.
func ConfigHome() string { return base("XDG_CONFIG_HOME", ".config") }

// State returns the folder for our runs and logs.
func State() string { return filepath.Join(base("XDG_STATE_HOME", ".local/state"), "qubicle") }

// base ignores a relative path, as the specification asks. It would point into the project.
func base(variable, fallback string) string {
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return dir
	}
	return filepath.Join(Home(), fallback)
}

// Locks returns the folder for the locks and sockets that our processes share. It is not under
// XDG_RUNTIME_DIR, which services and cron jobs may lack.
func Locks() string { return filepath.Join(State(), "locks") }

// Cache returns the folder for files that can be recreated.
func Cache() string { return filepath.Join(base("XDG_CACHE_HOME", ".cache"), "qubicle") }
