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

// kubernetesBackend makes a pod, which is itself the boundary.
type kubernetesBackend struct{}

func (kubernetesBackend) Check(r Request) error {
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

// Start returns at once. The pod starts while the project is packed.
func (kubernetesBackend) Start(ctx context.Context, r Request) (Guest, error) {
	r.Isolation.Boundary = SharedKernelPod
	if class := r.Profile.Kubernetes.RuntimeClass; class != "" {
		r.Isolation.Boundary = "pod with runtime class " + class
	} else {
		r.Say("warning: %s", NoRuntimeClass)
	}
	if len(r.Plan.ReadOnly) > 0 {
		r.Say("read_only does not apply to a pod, which has only its image")
	}
	if r.Profile.Image != "" && r.Profile.Image != string(r.Profile.Kubernetes.Image) {
		r.Say("the pod has the image in the profile's kubernetes table, and not %s", untrusted.Name(r.Profile.Image))
	}
	if r.Plan.Resources != (runproto.Resources{}) {
		r.Isolation.Limits = "the cluster"
	}
	r.Plan.Container, r.Plan.Resources, r.Plan.Secrets, r.Plan.ReadOnly = false, runproto.Resources{}, nil, nil
	g := &podGuest{request: r}
	g.background.Go(func() { _, _ = kube.Sweep() }) // doctor reports what cannot be deleted
	g.create = sync.OnceValues(func() (*kube.Pod, error) { return kube.Create(context.WithoutCancel(ctx), r.Run, r.Profile) })
	g.background.Go(func() { _, _ = g.create() })
	return g, nil
}

type podGuest struct {
	// Client is nil until Greet has reached the pod.
	*dial.Client
	request    Request
	create     func() (*kube.Pod, error)
	background sync.WaitGroup
	closing    sync.Once
}

func (g *podGuest) Greet(ctx context.Context, version int, timeout time.Duration) error {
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
	return g.Client.Greet(ctx, version, timeout)
}

func (g *podGuest) Explain() error {
	ended := g.Client.Explain()
	pod, _ := g.create()                                // it has succeeded
	if !g.Client.Wait(0).Exited() && g.Stderr() == "" { // kubectl has noticed nothing, and had to be killed
		ended = failure.Hint(fmt.Errorf("nothing more comes from the pod %s", pod.Name),
			"check its node, and your connection to the cluster; heartbeat_timeout in the profile's kubernetes table sets how long to wait")
	}
	return cmp.Or(pod.Explain(), ended)
}

func (g *podGuest) Wait() { g.Kill() }

func (g *podGuest) Kill() {
	g.closing.Do(func() {
		if g.Client != nil {
			g.Client.Wait(0) // nothing in the pod needs cleaning up
		}
		pod, _ := g.create()
		if err := pod.Delete(); err != nil {
			g.request.Say("%v", failure.Hint(err, "it ends by itself, and the next run on Kubernetes deletes it"))
		}
		g.background.Wait()
	})
}
