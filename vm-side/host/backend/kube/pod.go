// Package kube makes one pod for a run, with the user's own kubectl. All that the cluster says is untrusted text.
package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/private"
)

const (
	containerName = "guest"
	// requestTimeout bounds a kubectl that makes one request.
	requestTimeout = 30 * time.Second
	// statusDelay is how long a node may take to report why a pod has ended.
	statusDelay = 10 * time.Second
	// maxStatus bounds all that is read about one pod while it starts.
	maxStatus = 64 << 20
)

// Pod names a pod.
type Pod struct {
	Context, Namespace, Name string
	// record is locked for as long as the pod is in use.
	record *os.File
	// refused is set if the server has refused to create the pod, and so may also refuse to delete it.
	refused bool
}

func (p *Pod) kubectl(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "kubectl", append([]string{"--context=" + p.Context, "--namespace=" + p.Namespace}, args...)...)
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	cmd.Env = append(private.WithoutKeys(os.Environ()), "KUBECTL_KUBERC=false") // a kuberc could change the defaults of flags
	if files := os.Getenv("KUBECONFIG"); files != "" {
		cmd.Env = append(cmd.Env, "KUBECONFIG="+absolute(files))
	}
	return cmd
}

func absolute(list string) string {
	files := filepath.SplitList(list)
	for i, file := range files {
		if path, err := filepath.Abs(file); err == nil && file != "" {
			files[i] = path
		}
	}
	return strings.Join(files, ":")
}

func (p *Pod) request(ctx context.Context, stdin []byte, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, fmt.Errorf("the cluster did not answer within %s", requestTimeout))
	defer cancel()
	var untrustedStderr process.Tail
	cmd := p.kubectl(ctx, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), &untrustedStderr
	untrustedOutput, err := startLimited(cmd)
	if err != nil {
		return nil, err
	}
	output, _ := io.ReadAll(untrustedOutput) // Wait reports a failure
	if err := cmd.Wait(); err != nil {
		return nil, cmp.Or(context.Cause(ctx), explain(untrustedStderr.String(), err))
	}
	return output, nil
}

func startLimited(cmd *exec.Cmd) (io.Reader, error) {
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	return io.LimitReader(stdout, maxStatus), err
}

// explain adds a cure to kubectl's last line.
func explain(stderr string, err error) error {
	if stderr == "" {
		return fmt.Errorf("kubectl: %w", err)
	}
	err = errors.New(stderr[strings.LastIndex(stderr, "\n")+1:])
	switch {
	case strings.Contains(stderr, "must specify"):
		return failure.Hint(err, "the namespace has a quota: set cpus, memory and disk in the profile")
	case strings.Contains(stderr, "exceeded quota"):
		return failure.Hint(err, "wait for other runs to end, or lower cpus, memory or disk in the profile")
	case strings.Contains(stderr, "cannot create resource") || strings.Contains(stderr, "namespaces \""):
		return failure.Hint(err, "have Qubicle's manifests applied, with you in their role binding, and check namespace in the profile's kubernetes table")
	}
	return err
}

// Create makes the pod for a run. Delete must follow, even after an error.
func Create(ctx context.Context, run string, profile config.Profile) (p *Pod, err error) {
	p = &Pod{Context: profile.Kubernetes.Context, Namespace: profile.Kubernetes.Namespace, Name: "qubicle-" + run}
	if p.Context == "" { // the user may change the current context while the run lasts
		current, err := p.request(ctx, nil, "config", "current-context")
		if err != nil {
			return p, failure.Hint(err, "log in to a cluster, or set context in the profile's kubernetes table")
		}
		p.Context = strings.TrimSpace(string(current))
	}
	text, err := manifest(p.Name, profile)
	if err != nil {
		return p, err
	}
	if err := p.remember(); err != nil {
		return p, err
	}
	// Validation would download the API's schema for each run.
	untrustedCreated, err := p.request(ctx, text, "create", "--filename=-", "--validate=false", "--output=json")
	p.refused = err != nil && strings.Contains(err.Error(), "Error from server")
	var created state
	if err == nil {
		err = json.Unmarshal(untrustedCreated, &created)
	}
	if err != nil {
		return p, fmt.Errorf("cannot create the pod: %w", err)
	}
	return p, created.checkUnchanged()
}

// Await returns when the pod runs. If ctx ends first, the error says what the pod was waiting for.
func (p *Pod) Await(ctx context.Context) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var untrustedStderr process.Tail
	// Given a name, kubectl drops the watch's first event, and with it a change that came after its own look.
	cmd := p.kubectl(watching, "get", "pods", "--field-selector=metadata.name="+p.Name, "--watch", "--output=json")
	cmd.Stderr, cmd.SysProcAttr = &untrustedStderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	untrustedStates, err := startLimited(cmd)
	if err != nil {
		return err
	}
	var last state
	for decoder := json.NewDecoder(bufio.NewReader(untrustedStates)); ; {
		var s state
		if decoder.Decode(&s) != nil {
			break
		}
		last = s
		if s.Status.Phase == "Running" || s.ended().Reason != "" || s.waitingFor().cannotStart() {
			stop()
			break
		}
	}
	err = cmd.Wait()
	switch {
	case last.ended().Reason != "":
		return last.ended().error("the pod ended before the run began")
	case last.Status.Phase == "Running":
		return nil
	case watching.Err() != nil:
		return last.waitingFor().error("the pod has not started")
	}
	return fmt.Errorf("cannot watch the pod: %w", explain(untrustedStderr.String(), cmp.Or(err, io.ErrUnexpectedEOF)))
}

// Call returns the command whose stdin and stdout lead to the guest. Unlike kubectl attach, it leaves nothing in the node's log.
func (p *Pod) Call(profile config.Profile) *exec.Cmd {
	args := []string{"exec", "--stdin", "--quiet", "--container=" + containerName, p.Name, "--"}
	return p.kubectl(context.Background(), append(args, command(runproto.PodCallCommand, profile)...)...)
}

// Explain returns why the cluster has ended the pod. It returns nil if the pod has not ended, or has ended itself.
func (p *Pod) Explain() error {
	ctx, cancel := context.WithTimeout(context.Background(), statusDelay)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(statusDelay / 20) {
		untrustedState, err := p.request(ctx, nil, "get", "pod", p.Name, "--ignore-not-found", "--output=json")
		var s state
		switch {
		case err != nil:
			return nil // the call's own error says that the cluster is out of reach
		case len(untrustedState) == 0:
			return deleted.error("the pod has ended")
		case json.Unmarshal(untrustedState, &s) != nil || s.ended().Reason == "Completed":
			return nil
		case s.ended().Reason != "":
			return s.ended().error("the pod has ended")
		}
	}
	return nil
}
