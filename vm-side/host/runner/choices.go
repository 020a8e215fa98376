package runner

import (
	"cmp"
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
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/store"
)

// Choices are the settings that the user named on the command line. An empty one was not named.
type Choices struct {
	Profile, Image string
	Layer          config.Layer
	Timeout        time.Duration
	Agent          string
	// Devcontainer is nil unless the user has said yes or no.
	Devcontainer *bool
	// These add to the profile's lists, for this run only.
	Env, Allow, Include, Borrow exact.List
}

// Configure loads the profile and applies the choices. A run that continues
// another keeps whatever restricted that one, unless the user has named something else.
func (r *Runner) Configure(named Choices) error {
	var earlier Choices
	if from := r.From; from != nil {
		earlier = Choices{Profile: from.Profile, Image: string(from.Image), Layer: config.Layer(from.Layer), Timeout: from.Timeout, Agent: from.Agent}
	}
	profile, err := plan.LoadProfile(cmp.Or(named.Profile, earlier.Profile))
	if err != nil && named.Profile == "" && r.From != nil {
		return fmt.Errorf("run %s used the profile %s, and --profile names no other: %w", r.From.ID, earlier.Profile, err)
	} else if err != nil {
		return err
	}
	if r.From != nil && r.From.Layer != store.ImportLayer {
		profile.Layer, profile.Image = inheritIsolation(earlier, named, profile)
	}
	r.timeoutFlag = cmp.Or(named.Timeout, earlier.Timeout)
	profile.Layer, profile.Image = cmp.Or(named.Layer, profile.Layer), cmp.Or(named.Image, profile.Image)
	if image := cmp.Or(named.Image, earlier.Image); profile.Layer == backend.Kubernetes && image != "" && (named.Image != "" || earlier.Layer == backend.Kubernetes) {
		if err := profile.Kubernetes.Image.UnmarshalText([]byte(image)); err != nil {
			return fmt.Errorf("--image: %w", err)
		}
	}
	if err := r.chooseDevcontainer(&profile, named); err != nil {
		return err
	}
	profile.Timeout = cmp.Or(config.Duration(r.timeoutFlag), profile.Timeout)
	r.agentFlag = named.Agent
	if r.Resume {
		r.agentFlag = cmp.Or(named.Agent, earlier.Agent)
	}
	if r.isClean() {
		profile.Borrow = nil
	}
	r.Profile = profile
	return r.widen(named)
}

// chooseDevcontainer lets the command line decide between a dev container and an image, and after it the
// run that is continued, and then the profile.
func (r *Runner) chooseDevcontainer(profile *config.Profile, named Choices) error {
	switch {
	case named.Devcontainer != nil && *named.Devcontainer && named.Image != "":
		return errors.New("--devcontainer and --image each choose the image; give one of them")
	case named.Devcontainer != nil:
		profile.Devcontainer = *named.Devcontainer
	case named.Image != "":
		profile.Devcontainer = false
	case r.From == nil || r.From.Layer == store.ImportLayer:
	case r.From.Profile == profile.Name || r.From.Devcontainer && profile.Image == "":
		profile.Devcontainer = r.From.Devcontainer && named.Layer != backend.Sandbox
	}
	if profile.Devcontainer {
		profile.Image = ""
		if r.From != nil && named.Layer == "" && profile.Layer == backend.Sandbox {
			profile.Layer = backend.Container
		}
	}
	return nil
}

// isClean reports whether this run, or one that it continues, was to borrow nothing.
func (r *Runner) isClean() bool { return r.Clean || r.From != nil && r.From.Clean }

// widen adds the flags' entries to the profile's lists.
func (r *Runner) widen(named Choices) error {
	p := &r.Profile
	if len(named.Allow) > 0 && backend.Choose(*p).OtherQubes {
		err := errors.New("--allow cannot widen the network on Qubes OS, where only the gateway qube decides")
		for _, entry := range named.Allow {
			host, _, _ := strings.Cut(strings.ToLower(entry), ":")
			if api := provider.At(hosts.Destination{Host: host, Port: 443}, p.Gateway.API); api != "" {
				return failure.Hint(err, "%s: %s", untrusted.Name(entry), provider.Advice(api))
			}
		}
		return failure.Hint(err, "in the gateway qube's configuration, under [profile.%s.gateway], add %s to allow", p.Name, untrusted.Name(strings.Join(named.Allow, ", ")))
	}
	for _, entry := range named.Allow {
		if _, err := hosts.ParseRule(entry); err != nil {
			return fmt.Errorf("--allow: %w", err)
		}
	}
	p.Gateway.Allow = slices.Concat(p.Gateway.Allow, named.Allow)
	inProfile := len(p.Env)
	if err := errors.Join(p.Env.Add("--env", named.Env), p.Include.Add("--include", r.fromRoot(named.Include)), p.Borrow.Add("--borrow", r.fromRoot(named.Borrow))); err != nil {
		return err
	}
	return plan.CheckEnv(*p, p.Env[inProfile:])
}

// fromRoot rewrites the paths that the user typed relative to the current folder, or in
// full, as paths from the project's top folder, which is how a profile has them.
func (r *Runner) fromRoot(typed []string) []string {
	paths := slices.Clone(typed)
	for i, path := range paths {
		if !filepath.IsAbs(path) {
			path = filepath.Join(r.Project.Root, r.Project.Subfolder, path)
		}
		matches, _ := filepath.Glob(path) // the profile checks the pattern
		name, inside := strings.CutPrefix(filepath.Join(fsutil.Real(filepath.Dir(path)), filepath.Base(path)), r.Project.Root+"/")
		if inside && (len(matches) > 0 || fsutil.Exists(path) || filepath.IsAbs(typed[i])) {
			paths[i] = name
		}
	}
	return paths
}

// inheritIsolation returns the layer and image of the earlier run, unless another
// profile sets its own or they do not go with what the user named.
func inheritIsolation(earlier, named Choices, profile config.Profile) (config.Layer, string) {
	layer, image := earlier.Layer, earlier.Image
	if layer == backend.Kubernetes { // whose image is not on this machine
		image = profile.Image
	}
	if profile.Name != earlier.Profile {
		image = cmp.Or(profile.Image, image)
		if profile.Layer != config.Auto {
			layer = profile.Layer
		}
	}
	if cmp.Or(named.Layer, layer) == backend.Sandbox && earlier.Layer != backend.Sandbox && image == earlier.Image {
		image = ""
	}
	if layer == backend.Sandbox && profile.Layer != backend.Sandbox && cmp.Or(named.Image, image) != "" {
		layer = backend.Container
	}
	return layer, image
}

// describeInherited says what a run that continues another runs with.
func (r *Runner) describeInherited() string {
	settings := []string{"profile " + r.Profile.Name, "layer " + string(r.layer.Name)}
	if r.plan.Image != "" {
		settings = append(settings, "image "+untrusted.Name(string(r.plan.Image)))
	}
	if r.Profile.Devcontainer {
		settings = append(settings, "the dev container")
	}
	if r.Profile.Timeout > 0 {
		settings = append(settings, "timeout "+r.Profile.Timeout.String())
	}
	if r.Profile.Memory > 0 {
		settings = append(settings, "memory "+r.Profile.Memory.String())
	}
	if r.Profile.Pids > 0 {
		settings = append(settings, fmt.Sprintf("pids %d", r.Profile.Pids))
	}
	text := fmt.Sprintf("continuing run %s with %s", r.From.ID, strings.Join(settings, ", "))
	if r.From.NoSandbox && !r.NoSandbox {
		text += "\nthat run had --no-sandbox, which is not kept; give it again if you want it"
	}
	return text
}
