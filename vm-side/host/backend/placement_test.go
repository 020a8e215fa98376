package backend

import (
	"fmt"
	"os"
	"testing"

	"qubicle/internal/config"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
)

func resolve(t *testing.T, toml string, r Request) (Placement, error) {
	t.Helper()
	bin := t.TempDir()
	gittest.Must(t, os.WriteFile(bin+"/kubectl", nil, 0o700))
	t.Setenv("PATH", bin)
	c, err := config.Parse("config.toml", []byte("[profile.default]\n"+toml))
	gittest.Must(t, err)
	r.Profile, _ = c.Profile(config.DefaultProfile)
	r.Say = func(string, ...any) {}
	return Resolve(r)
}

func TestEachLayerSaysHowFilesAndCallsReachItsGuest(t *testing.T) {
	plan := runproto.Plan{Borrowed: []string{"~/cache"}, Secrets: []string{"/key"}}
	for _, c := range []struct {
		toml         string
		inDisposable bool
		want         string
	}{
		{`layer = "sandbox"`, false, "sandbox: sends false, serves true, borrows [~/cache], hides [/key], container false"},
		{`layer = "container"`, false, "container: sends false, serves true, borrows [~/cache], hides [/key], container true"},
		{`layer = "qubes"`, false, "qubes: sends true, serves false, borrows [], hides [/key], container false"},
		{`layer = "qubes"`, true, "sandbox: sends false, serves false, borrows [~/cache], hides [/key], container false"},
		{"layer = 'kubernetes'\nkubernetes.image = 'a/b'", false, "kubernetes: sends true, serves true, borrows [], hides [], container false"},
	} {
		p, err := resolve(t, c.toml, Request{Plan: plan, InDisposable: c.inDisposable})
		gittest.Must(t, err)
		got := fmt.Sprintf("%s: sends %v, serves %v, borrows %v, hides %v, container %v", p.Layer, p.SendsFolders, p.CallerServes, p.Plan.Borrowed, p.Plan.Secrets, p.Plan.Container)
		if got != c.want {
			t.Errorf("got  %s\nwant %s", got, c.want)
		}
	}
}

func TestALayerNeverGivesLessThanWasAsked(t *testing.T) {
	for toml, want := range map[string]string{
		"layer = 'sandbox'\nimage = 'a'":                                    "the sandbox layer has no image",
		"layer = 'sandbox'\nruntime = 'runsc'":                              "the sandbox layer has no runtime",
		"layer = 'container'\ndocker = true":                                "root of a whole machine",
		"layer = 'container'\nengine = 'docker'\ndevcontainer = true":       "not built with Docker",
		"layer = 'container'\nruntime = 'runsc'\ndevcontainer = true":       "runs no dev container",
		"layer = 'qubes'\ndocker = true":                                    "add --no-sandbox",
		"layer = 'kubernetes'":                                              "needs an image",
		"layer = 'kubernetes'\nkubernetes.image = 'a'\ndevcontainer = true": "a pod runs no dev container",
	} {
		_, err := resolve(t, toml, Request{})
		gittest.WantError(t, err, want)
	}
}
