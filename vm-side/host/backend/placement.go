package backend

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/container"
)

// Request describes the guest that a run needs.
type Request struct {
	Profile config.Profile
	// Plan has the command. Resolve adds the container around it.
	Plan runproto.Plan
	// Project is the top folder of the project on this machine.
	Project string
	// InDisposable starts the guest on this machine even if the layer is another qube.
	InDisposable bool
	// IsCheck asks for a guest that cannot reach the keys.
	IsCheck bool
	Say     func(format string, args ...any)
}

// Placement is what a layer makes of a Request.
type Placement struct {
	Layer config.Layer
	// Plan is what the guest will be told. It lacks what the layer itself enforces.
	Plan runproto.Plan
	// SendsFolders is set if the guest cannot read this machine's files, and so gets a copy of what it borrows.
	SendsFolders bool
	// IsFar is set if the guest is behind a network, which is slower than compressing.
	IsFar bool
	// CallerServes is set if the guest reaches the gateway and the vault through its caller.
	CallerServes bool
	Life         Life
	// Start starts a guest that serves qubicle.Run.
	Start func(context.Context, Site) (Guest, error)

	// machine identifies a guest that has its own programs and images. It is nil for one that has ours.
	machine exact.List
}

// Life says how a guest can end before its run does.
type Life struct {
	// Silence is set for a guest across a network. Each side gives up when the other has been silent for that long.
	Silence time.Duration
	// Limit is set if the caller knows when the guest will be killed. Otherwise the guest may say so.
	Limit time.Duration
	// Warning is said before that, Ending once the run has been stopped for it, and Setting names what sets the limit.
	Warning, Ending, Setting string
}

// Site is what a guest's start needs to know of its run.
type Site struct {
	Run string
	// Scratch is a folder for the guest's files, which is removed when the run ends.
	Scratch string
}

// Guest is the byte stream of a call to qubicle.Run.
type Guest interface {
	io.ReadWriteCloser
	// Connect exchanges the greetings, and returns the isolation that the layer itself provides. It
	// explains why if the guest does not answer in time.
	Connect(ctx context.Context, timeout time.Duration) (runproto.Isolation, error)
	// End ends the call and the guest. One that has finished its work gets time to clean up.
	End(finished bool)
	// Explain says why a guest that went away did so.
	Explain() error
	// Stderr returns the last that the guest wrote there, escaped.
	Stderr() string
}

// Resolve chooses the layer for a request, and returns an error if that cannot carry it out.
func Resolve(r Request) (p Placement, err error) {
	layer := Choose(r.Profile)
	p = Placement{CallerServes: !layer.OtherQubes, Life: disposableLife}
	if r.InDisposable && layer.OtherQubes {
		layer = lightest(r.Profile)
	}
	image := r.Profile.Image
	switch {
	case layer.Name == Sandbox || layer.Remote: // neither has an image of this machine's
	case image == project.Devcontainer:
		image, err = project.DevcontainerImage(r.Project, r.Profile.DevcontainerName)
	case strings.HasPrefix(image, "."):
		image, err = filepath.Abs(image)
	}
	if err != nil {
		return p, err
	}
	r.Plan.Container = layer.Container || image != "" || r.Profile.Devcontainer || len(r.Plan.Sidecars) > 0
	r.Plan.Image, r.Plan.Docker, r.Plan.Runtime = exact.String(image), r.Profile.Docker, string(r.Profile.Runtime)
	if r.Profile.Engine == config.Docker {
		r.Plan.Engine = string(config.Docker)
	}
	p.Layer, p.Plan = layer.Name, r.Plan
	err = layer.resolve(r, &p)
	return p, err
}

// sendFolders is for a guest that cannot read this machine's files.
func (p *Placement) sendFolders() { p.SendsFolders, p.Plan.Borrowed = true, nil }

// IdentifyImages identifies the images that a build may use, as far as the caller can tell. An
// image that a weaker layer has built is not used in a stronger one.
func (p Placement) IdentifyImages(ctx context.Context, profile config.Profile) (exact.List, error) {
	place := exact.List{string(p.Layer)}
	if p.machine != nil {
		return append(place, p.machine...), nil
	}
	for _, name := range profile.LocalImages {
		image, err := container.EngineOf(p.Plan).Find(ctx, string(name))
		if err != nil {
			return nil, profile.ErrorAt(err, "local_images")
		}
		place = append(place, image.ID)
	}
	return place, nil
}

// IdentifyPrograms identifies the programs that a setup would find, as far as the caller can
// tell. The plan may have an image that was built since.
func (p Placement) IdentifyPrograms(ctx context.Context, plan runproto.Plan, root string) (exact.List, error) {
	place := exact.List{string(p.Layer)}
	switch {
	case p.machine != nil || runproto.IsBuilt(string(plan.Image)): // whose name says all
		return append(place, p.machine...), nil
	case plan.Image != "":
		image, err := container.EngineOf(plan).Find(ctx, string(plan.Image))
		return append(place, image.ID, image.Folder), err
	}
	for _, database := range []string{"/var/lib/dpkg/status", "/usr/lib/sysimage/rpm/rpmdb.sqlite"} {
		if info, err := os.Stat(database); err == nil && plan.NoSandbox { // root's changes fit only the system that they were made to
			place = append(place, info.ModTime().UTC().String())
		}
	}
	for _, dir := range filepath.SplitList(sandbox.UserPath) { // which a version manager changes
		if filepath.IsAbs(dir) && !fsutil.Within(dir, root) {
			place = append(place, fsutil.Real(dir))
		}
	}
	return append(place, process.EnvWithout(sandbox.LocalEnv(), "PATH", "VIRTUAL_ENV")...), nil
}

func (r Request) say(text string) { r.Say("%s", text) }

func (r Request) call() qrexec.Call {
	return qrexec.Call{Source: qrexec.Local, Service: runproto.Service, Argument: r.Profile.Name}
}
