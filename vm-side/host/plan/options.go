package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// Options are what the user has asked of a run. An empty field was not named.
type Options struct {
	Argv        exact.List
	Name, Agent string
	backend.Selection
	Timeout time.Duration
	// These add to the profile's lists, for this run only.
	Env, Allow, Include, Borrow exact.List
	// From is the run to continue, with its @N if any. With Resume, the run also gets
	// that run's kept state and starts in the same subfolder.
	From   string
	Resume bool
	// Sync brings the user's newer state into that run's work first, and Markers leaves conflicts to the agent.
	Sync, Markers bool
	// Ref is the branch or commit to start from in place of the working tree.
	Ref exact.String

	Clean, NoSandbox bool
	// Workspace, unless it is runproto.ReadWrite, also means that no work is stored.
	Workspace runproto.Access
	// Terminal describes the terminal that the command is to get, if any.
	Terminal *runproto.Terminal
	// Member is the zero value unless the run is one of a group.
	Member Member
	// Check is what --check said. Rounds is how often the agent may try to pass it.
	Check  exact.List
	Rounds int
	// ForEditor is set if an editor has the command's stdin and stdout.
	ForEditor bool
	// IsCheck is set for the run that checks From. It has no keys, and no work comes back.
	IsCheck bool
	// Piped is set for qubicle pipe. Its project has no path that matters, and is sent with its ignored files.
	Piped bool
}

// Member makes a run one of a group.
type Member struct {
	Group store.Group
	Index int
	// Snapshot is nil if the group continues a run, or has no project.
	Snapshot *Snapshot
}

// Snapshot is a project that has been packed once for several runs.
type Snapshot struct {
	Manifest runproto.Manifest
	// Store is a folder on the file system of the runs.
	Store exact.String
}

// Choice is Options with the project, the profile and the earlier run that they mean.
type Choice struct {
	Options
	Project project.Project
	// Settings is the profile, with the options applied.
	Settings config.Profile
	// Earlier is the run to continue, or nil.
	Earlier *store.Run
	// Follows is Ref in full.
	Follows string
}

// Choose loads the profile and applies the options. A run that continues another keeps
// whatever restricted that one, unless the user has named something else.
func Choose(proj project.Project, o Options) (c Choice, err error) {
	c = Choice{Options: o, Project: proj}
	earlier, err := c.findEarlier()
	if err != nil {
		return c, err
	}
	if o.Ref != "" {
		c.Follows, err = proj.Resolve(context.Background(), string(o.Ref))
		if err != nil {
			return c, fmt.Errorf("--from: %w", err)
		}
	}
	c.Settings, err = LoadProfile(c.Profile)
	if err != nil && o.Profile == "" && c.Earlier != nil {
		return c, fmt.Errorf("run %s used the profile %s, and --profile names no other: %w", c.Earlier.ID, c.Profile, err)
	} else if err != nil {
		return c, err
	}
	c.Settings, err = backend.Select(c.Settings, o.Selection, earlier)
	if err != nil {
		return c, err
	}
	c.Settings.Timeout = cmp.Or(config.Duration(c.Timeout), c.Settings.Timeout)
	if c.isClean() {
		c.Settings.Borrow = nil
	}
	return c, c.widen()
}

// findEarlier fills in what the run takes from the one that it continues. It returns that run's layer, if it had one.
func (c *Choice) findEarlier() (*backend.Selection, error) {
	if c.From == "" {
		return nil, nil
	}
	from, err := store.Find(c.From)
	if err != nil {
		return nil, err
	}
	if string(from.Project) != c.Project.Root && (!from.IsStranded() || string(from.Repository) != c.Project.Repository()) {
		place := untrusted.Name(string(from.Project))
		if from.IsStranded() {
			place = "a checkout of " + untrusted.Name(string(from.Repository))
		}
		return nil, failure.Hint(fmt.Errorf("run %s belongs to another project", from.ID), "change to %s", place)
	}
	c.Earlier, c.Profile, c.Timeout = from, cmp.Or(c.Profile, from.Profile), cmp.Or(c.Timeout, from.Timeout)
	if len(c.Check) == 0 {
		c.Check = from.CheckCommand
	}
	if c.Resume { // agents look for their conversations by folder
		c.Agent, c.Project.Subfolder = cmp.Or(c.Agent, from.Agent), cmp.Or(string(from.Subfolder), c.Project.Subfolder)
		c.Member.Group, c.Member.Index = from.Group, from.Index
	}
	if from.Layer == store.ImportLayer {
		return nil, nil
	}
	return &backend.Selection{Profile: from.Profile, Image: string(from.Image), Layer: config.Layer(from.Layer), Devcontainer: &from.Devcontainer, DevcontainerName: from.DevcontainerName}, nil
}

// isClean reports whether this run, or one that it continues, was to borrow nothing.
func (c Choice) isClean() bool { return c.Clean || c.Earlier != nil && c.Earlier.Clean }

// Limits returns the profile's limits.
func (c Choice) Limits() runproto.Limits { return LimitsOf(c.Settings) }

// LimitsOf returns how much a profile lets a run send and bring back.
func LimitsOf(profile config.Profile) runproto.Limits {
	return runproto.Limits{Size: int64(profile.MaxSize), Files: int(profile.MaxFiles)}
}

// Files says which of the project's files are sent.
func (c Choice) Files() project.Selection {
	return project.Selection{
		Clean: c.Clean || c.Follows != "", From: c.Follows, History: int(c.Settings.History),
		IncludeIgnored: c.Piped, Include: config.Strings(c.Settings.Include), Limits: c.Limits(),
	}
}

// widen adds the flags' entries to the profile's lists.
func (c *Choice) widen() error {
	p := &c.Settings
	if len(c.Allow) > 0 && backend.Choose(*p).OtherQubes {
		err := errors.New("--allow cannot widen the network on Qubes OS, where only the gateway qube decides")
		for _, entry := range c.Allow {
			host, _, _ := strings.Cut(strings.ToLower(entry), ":")
			if api := provider.At(hosts.Destination{Host: host, Port: 443}, p.Gateway.API); api != "" {
				return failure.Hint(err, "%s: %s", untrusted.Name(entry), provider.Advice(api))
			}
		}
		return failure.Hint(err, "in the gateway qube's configuration, under [profile.%s.gateway], add %s to allow", p.Name, untrusted.Name(strings.Join(c.Allow, ", ")))
	}
	for _, entry := range c.Allow {
		if _, err := hosts.ParseRule(entry); err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
	}
	p.Gateway.Allow = slices.Concat(p.Gateway.Allow, c.Allow)
	inProfile := len(p.Env)
	c.Include, c.Borrow = fromRoot(c.Project, c.Include), fromRoot(c.Project, c.Borrow)
	if c.Earlier != nil {
		c.Include = slices.Compact(slices.Sorted(slices.Values(append(c.Include, c.Earlier.Include...))))
		c.Borrow = slices.Compact(slices.Sorted(slices.Values(append(c.Borrow, c.Earlier.Borrow...))))
	}
	if err := errors.Join(p.Env.Add("--env", c.Env), p.Include.Add("--include", c.Include), p.Borrow.Add("--borrow", c.Borrow)); err != nil {
		return err
	}
	return CheckEnv(*p, p.Env[inProfile:])
}

// fromRoot rewrites the paths that the user typed relative to the current folder, or in
// full, as paths from the project's top folder, which is how a profile has them.
func fromRoot(proj project.Project, typed []string) []string {
	paths := slices.Clone(typed)
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(proj.Root, proj.Subfolder, path)
		}
		matches, _ := filepath.Glob(path) // the profile checks the pattern
		name, inside := strings.CutPrefix(filepath.Join(fsutil.Real(filepath.Dir(path)), filepath.Base(path)), proj.Root+"/")
		if inside && (len(matches) > 0 || fsutil.Exists(path) || filepath.IsAbs(typed[i])) {
			paths[i] = name
		}
	}
	return paths
}
