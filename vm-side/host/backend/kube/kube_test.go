package kube

import (
	"errors"
	"os"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/vm-side/git/gittest"
)

const plainPod = `{"spec": {"containers": [{}], "volumes": [{"emptyDir": {}}]}}`

// fakeKubectl makes script the only kubectl. It returns the folder that script has as $DIR.
func fakeKubectl(t *testing.T, script string) string {
	dir := t.TempDir()
	gittest.Must(t, os.WriteFile(dir+"/kubectl", []byte("#!/bin/sh\n"+script), 0o700))
	t.Setenv("PATH", dir)
	t.Setenv("DIR", dir)
	return dir
}

func create(t *testing.T, run string) (*Pod, error) {
	return Create(t.Context(), run, config.Profile{Kubernetes: config.Kubernetes{Context: "test", Namespace: "agents"}})
}

func TestThePodIsRestricted(t *testing.T) {
	text, err := manifest("name", config.Profile{Memory: 1 << 20, CPUs: 0.5, Kubernetes: config.Kubernetes{RuntimeClass: "gvisor"}})
	gittest.Must(t, err)
	for _, want := range []string{
		`"automountServiceAccountToken":false`, `"enableServiceLinks":false`, `"runAsNonRoot":true`, `"allowPrivilegeEscalation":false`,
		`"readOnlyRootFilesystem":true`, `"drop":["ALL"]`, `"runtimeClassName":"gvisor"`, `"limits":{"cpu":"500m","memory":"1048576"}`,
	} {
		if !strings.Contains(string(text), want) {
			t.Errorf("%s is not in %s", want, text)
		}
	}
}

func TestAPodThatTheClusterHasAddedToIsRefused(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	for _, spec := range []string{
		`"containers": [{}, {}]`, `"containers": [{}], "initContainers": [{}]`, `"containers": [{}], "volumes": [{"emptyDir": {}}, {"projected": {}}]`,
	} {
		fakeKubectl(t, `echo '{"spec": {`+spec+`}}'`)
		p, err := create(t, "run")
		gittest.WantError(t, err, "has added a container or a volume")
		gittest.Must(t, p.Delete())
	}
}

func TestAwait(t *testing.T) {
	const running = `{"status": {"phase": "Running"}}`
	pulling := func(message string) string {
		return `{"status": {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "` + message + `"}}}]}}`
	}
	for states, want := range map[string]string{
		pulling("429 Too Many Requests") + running:                                   "",
		pulling("not found") + running:                                               "ErrImagePull: not found\nhint: check image",
		`{"status": {"phase": "Failed", "reason": "Evicted"}}`:                       "ended before the run began: Evicted",
		`{"metadata": {"deletionTimestamp": "now"}, "status": {"phase": "Running"}}`: "someone has deleted",
		"not JSON": "cannot watch the pod",
	} {
		fakeKubectl(t, "echo '"+states+"'")
		if err := new(Pod).Await(t.Context()); want == "" {
			gittest.Must(t, err)
		} else {
			gittest.WantError(t, err, want)
		}
	}
}

func TestSweepDeletesOnlyThePodsThatWereLeft(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	fakeKubectl(t, "echo '"+plainPod+"'")
	live, liveErr := create(t, "live")
	left, leftErr := create(t, "left")
	gittest.Must(t, errors.Join(liveErr, leftErr))
	fakeKubectl(t, "echo no route >&2; exit 1")
	gittest.WantError(t, left.Delete(), "cannot delete the pod qubicle-left: no route")
	dir := fakeKubectl(t, `echo "$*" >>"$DIR/calls"`)
	for _, want := range []int{1, 0} {
		if got, err := Sweep(); got != want || err != nil {
			t.Errorf("deleted %d pods, want %d: %v", got, want, err)
		}
	}
	calls, err := os.ReadFile(dir + "/calls")
	if !strings.HasPrefix(string(calls), "--context=test --namespace=agents delete pod ") || !strings.HasSuffix(string(calls), " qubicle-left\n") {
		t.Errorf("got the calls %q: %v", calls, err)
	}
	gittest.Must(t, live.Delete())
}
