package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend/kube"
)

// NoRuntimeClass is the warning for a pod that shares its node's kernel.
const NoRuntimeClass = "the pod has no runtime_class, so only the node's own kernel confines the agent; name one such as gVisor's or Kata's in the profile's kubernetes table"

// SharedKernelPod is the Boundary of such a pod.
const SharedKernelPod = "pod with no runtime class"

// minHeartbeat allows for a few missed beats.
const minHeartbeat = config.Duration(5 * runproto.Heartbeat)

func checkPod(r Request) error {
	refuse := func(problem, cure string, key ...string) error {
		return r.Profile.ErrorAt(failure.Hint(errors.New(problem), "%s", cure), key...)
	}
	switch _, err := exec.LookPath("kubectl"); {
	case err != nil:
		return failure.Hint(errors.New("kubectl is not installed, and the kubernetes layer needs it"), "install it, and log in to your cluster")
	case r.Profile.Kubernetes.Image == "":
		return failure.Hint(errors.New("the kubernetes layer needs an image"), "build one with make image, push it, and set image under [profile.%s.kubernetes]", r.Profile.Name)
	case r.Plan.NoSandbox || r.Plan.Docker:
		return failure.Hint(errors.New("the command cannot be root in a pod"), "put what it needs into the image, or use --layer vm")
	case r.Profile.Devcontainer || len(r.Plan.Sidecars) > 0:
		return failure.Hint(errors.New("a pod runs no dev container and no sidecar"), "put what the command needs into the image, or use another layer")
	case r.Plan.Runtime != "" && r.Profile.Kubernetes.RuntimeClass == "":
		return refuse("runtime does not apply to a pod", "set runtime_class in the profile's kubernetes table", "runtime")
	case r.Plan.Resources.Pids > 0:
		return refuse("a pod cannot be given pids, which only its node can limit", "remove pids from the profile", "pids")
	case r.Profile.Kubernetes.Heartbeat < minHeartbeat:
		return refuse("heartbeat_timeout is too short", "give it at least "+minHeartbeat.String(), "kubernetes", "heartbeat_timeout")
	}
	return nil
}

// resolvePod plans a pod, which is itself the boundary.
func resolvePod(r Request, p *Placement) error {
	if err := checkPod(r); err != nil {
		return err
	}
	settings, isolation := r.Profile.Kubernetes, runproto.Isolation{Boundary: SharedKernelPod}
	if settings.RuntimeClass != "" {
		isolation.Boundary = "pod with runtime class " + settings.RuntimeClass
	} else {
		r.Say("warning: %s", NoRuntimeClass)
	}
	if len(r.Plan.ReadOnly) > 0 {
		r.Say("read_only does not apply to a pod, which has only its image")
	}
	if r.Profile.Image != "" && r.Profile.Image != string(settings.Image) {
		r.Say("the pod has the image in the profile's kubernetes table, and not %s", untrusted.Name(r.Profile.Image))
	}
	if r.Plan.Resources != (runproto.Resources{}) {
		isolation.Limits = "the cluster"
	}
	p.sendFolders()
	p.IsFar = true
	p.Plan.Image, p.Plan.Bare, p.Plan.Container = exact.String(settings.Image), true, false
	p.Plan.Resources, p.Plan.Secrets, p.Plan.ReadOnly = runproto.Resources{}, nil, nil
	p.machine = exact.List{settings.Context, settings.Namespace}
	p.Life = Life{
		Silence: time.Duration(settings.Heartbeat), Limit: time.Duration(settings.Deadline),
		Warning: "the pod will soon reach its deadline", Ending: "its pod was about to reach its deadline", Setting: "deadline in the profile's kubernetes table",
	}
	p.Start = func(ctx context.Context, site Site) (Guest, error) { return startPod(ctx, r, site, isolation), nil }
	return nil
}

// startPod returns at once. The pod starts while the project is packed.
func startPod(ctx context.Context, r Request, site Site, isolation runproto.Isolation) Guest {
	g := &podGuest{request: r, isolation: isolation}
	g.background.Go(func() { _, _ = kube.Sweep() }) // doctor reports what cannot be deleted
	g.create = sync.OnceValues(func() (*kube.Pod, error) { return kube.Create(context.WithoutCancel(ctx), site.Run, r.Profile) })
	g.background.Go(func() { _, _ = g.create() })
	return g
}

type podGuest struct {
	// Client is nil until Connect has reached the pod.
	*dial.Client
	request    Request
	isolation  runproto.Isolation
	create     func() (*kube.Pod, error)
	background sync.WaitGroup
	closing    sync.Once
}

func (g *podGuest) Connect(ctx context.Context, timeout time.Duration) (runproto.Isolation, error) {
	return g.isolation, g.connect(ctx, timeout)
}

func (g *podGuest) connect(ctx context.Context, timeout time.Duration) error {
	pod, err := g.create()
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := pod.Await(waiting); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	g.Client, err = dial.Child(pod.Call(g.request.Profile), g.request.call())
	if err != nil {
		return err
	}
	g.Name = "the pod " + pod.Name
	return g.Greet(ctx, runproto.Version, timeout)
}

func (g *podGuest) Explain() error {
	ended := g.Client.Explain()
	pod, _ := g.create()                         // it has succeeded
	if !g.Wait(0).Exited() && g.Stderr() == "" { // kubectl has noticed nothing, and had to be killed
		ended = failure.Hint(fmt.Errorf("nothing more comes from the pod %s", pod.Name),
			"check its node, and your connection to the cluster; heartbeat_timeout in the profile's kubernetes table sets how long to wait")
	}
	return cmp.Or(pod.Explain(), ended)
}

func (g *podGuest) End(bool) {
	g.closing.Do(func() {
		if g.Client != nil {
			g.Wait(0) // nothing in the pod needs cleaning up
		}
		pod, _ := g.create()
		if err := pod.Delete(); err != nil {
			g.request.Say("%v", failure.Hint(err, "it ends by itself, and the next run on Kubernetes deletes it"))
		}
		g.background.Wait()
	})
}
