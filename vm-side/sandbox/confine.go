package sandbox

import (
	"fmt"
	"maps"
	"slices"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
)

// Confinement is what Init adds to the namespaces.
type Confinement struct {
	Writable exact.List `json:"writable"`
	// Nested lifts the two things that stop a sandbox inside ours: Landlock's file
	// rules, and the ban on user namespaces and mounts.
	Nested bool `json:"nested,omitempty"`
	// Leases is as in a View.
	Leases bool `json:"leases,omitempty"`
	// Root is for root in a container, which gets the system call filter and RootCapabilities.
	Root bool `json:"root,omitempty"`
}

// Confinement returns the rules that match the view.
func (v View) Confinement(nested bool) *Confinement {
	c := &Confinement{Nested: nested, Leases: v.Leases}
	for _, m := range v.Mounts {
		if m.Kind == Writable || m.Kind == Scratch {
			c.Writable = append(c.Writable, m.Target)
		}
	}
	for _, overlay := range v.Overlays {
		if overlay.Upper != "" {
			c.Writable = append(c.Writable, string(overlay.Target))
		}
	}
	return c
}

// Landlock returns the version of Landlock that this kernel enforces, or 0.
// Version 1 counts as none: it forbids every move between folders.
func Landlock() int {
	if version, err := ll.LandlockGetABIVersion(); err == nil && version > 1 {
		return version
	}
	return 0
}

// apply confines the calling thread and all that it starts.
func (c *Confinement) apply() error {
	if c.Root { // CAP_SYS_ADMIN lets it load a filter and leave sudo working
		if err := loadFilter(*c); err != nil {
			return err
		}
		return limitCapabilities(slices.Collect(maps.Values(RootCapabilities)))
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if Landlock() > 0 {
		if err := c.restrict(); err != nil {
			return fmt.Errorf("cannot apply Landlock: %w", err)
		}
	}
	return loadFilter(*c)
}

// restrict applies one ruleset. A second would cancel the right to move files
// between folders. Beyond what the mounts do, it keeps the job from reopening a
// descriptor that came from outside, and from sockets in read-only places.
func (c *Confinement) restrict() error {
	config := landlock.Config{Scoped: landlock.V9.Scoped}
	var rules []landlock.Rule
	if !c.Nested {
		config.HandledAccessFS = landlock.V9.HandledAccessFS
		rules = []landlock.Rule{
			landlock.RODirs("/"),
			landlock.RWFiles("/proc"),
			landlock.RWDirs(append([]string{"/dev"}, c.Writable...)...).WithRefer().WithIoctlDev().WithResolveUnix(),
		}
	}
	ruleset, flags, err := config.BestEffort().NewRulesetFD(rules...)
	if err != nil || ruleset < 0 {
		return err
	}
	defer unix.Close(ruleset)
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(ruleset), uintptr(flags), 0); errno != 0 {
		return errno
	}
	return nil
}
