package plan

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/sandbox/trust"
)

// LoadConfig reads the configuration, and checks the names of its layers.
func LoadConfig() (*config.Config, error) {
	c, err := config.Load()
	if err != nil {
		return nil, err
	}
	return c, c.CheckLayers(backend.Choices())
}

// ProfileVariable names the profile for commands that are given no --profile.
const ProfileVariable = "QUBICLE_PROFILE"

// LoadProfile returns the named profile or, if name is empty, the one that ChooseProfile chooses.
func LoadProfile(name string) (config.Profile, error) {
	c, err := LoadConfig()
	if err != nil {
		return config.Profile{}, err
	}
	if name != "" {
		return c.Profile(name)
	}
	name, reason := ChooseProfile(c)
	profile, err := c.Profile(name)
	if err != nil {
		return profile, fmt.Errorf("%s: %w", reason, err)
	}
	return profile, nil
}

// ChooseProfile returns the profile for the current folder, and what has chosen it. That is
// ProfileVariable, or else the project table with the longest path above the folder.
func ChooseProfile(c *config.Config) (name, reason string) {
	if name := os.Getenv(ProfileVariable); name != "" {
		return name, ProfileVariable
	}
	return FolderProfile(c)
}

// FolderProfile is ChooseProfile without the variable.
func FolderProfile(c *config.Config) (name, reason string) {
	name, reason = config.DefaultProfile, "default"
	dir, _ := unix.Getwd() // the real path; a folder that is gone matches nothing
	longest := ""
	for _, typed := range slices.Sorted(maps.Keys(c.Projects)) {
		path := filepath.Clean(xdg.Expand(typed))
		if root := fsutil.Real(path); fsutil.Within(dir, root) && len(root) > len(longest) && trust.CheckLinks(path) == nil {
			longest, name, reason = root, c.Projects[typed].Profile, fmt.Sprintf("[project.%q]", typed)
		}
	}
	return name, reason
}
